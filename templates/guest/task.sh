#!/bin/bash
# Runs the project's `setup` or `start`, whose text is on stdin, in a session of its own. The lock, held for as long as
# it runs, keeps a second from starting and proves that the pid is still its own.
# shellcheck disable=SC2016 # single quotes keep variables for the inner shell
set -eu
task=/run/bothy/user/'{{ name }}'
exec 9>>"$task.lock"

#% if end_earlier
if ! flock --nonblock 9; then
  read -r session <"$task.pid"
  pkill -TERM --session "$session" || true
  flock --wait 10 9 || { pkill -KILL --session "$session" && flock --wait 10 9; }
fi
#% else
flock --nonblock 9 || exit 0
#% endif

#% if launch
cat >"$task.sh"
cd '{{ dir }}'
log='{{ log }}'
for piece in "$log" "$log".*; do
  if [ -e "$piece" ]; then rm -f "$piece"; fi
done
writer='{{ writer }}'
logged=(perl - "$log" '{{ piece_bytes }}' bash -c)
supervise='echo $PPID >"$1.pid"; trap : TERM; bash --login -e -- "$1.sh" 9>&-; status=$?'
#% if detach
: >"$task.pid"
setsid --fork "${logged[@]}" "$supervise"'; echo "[start exited with code $status]"' bash "$task" <<<"$writer" &>/dev/null
until [ -s "$task.pid" ] || [ "$SECONDS" -gt 60 ]; do sleep 0.02; done
#% else
# Through the log, so that a daemon which it leaves behind cannot keep the connection open.
setsid "${logged[@]}" "$supervise"'; exit $status' bash "$task" <<<"$writer" &>/dev/null &
exec 9>&-
perl - "$log" follow "$task.lock" <<<'{{ reader }}'
wait $!
# The host is about to record it as done.
sync
#% endif
#% endif
