#!/bin/bash
# Background jobs. Each has a folder on the data disk, with a lock that is held for as long as it runs.
# shellcheck disable=SC2016,SC2093,SC2317 # single quotes keep variables for the inner shell
set -u
jobs=~/.local/state/bothy/jobs
job=$jobs/'{{ id }}'

# Prints `running`, the exit code, or `lost`.
state() {
  if [ -s "$1/exit" ]; then
    echo "$(<"$1/exit")"
  elif ! flock --shared --nonblock "$1/lock" true; then
    echo running
  else
    cat "$1/exit" 2>/dev/null || echo lost
  fi
}

#% if action == "start"
set -e
mkdir -p "$job"
cat >"$job/script"
printf %s '{{ note }}' >"$job/note"
exec 9>"$job/lock"
flock 9
# The supervisor stays outside the job's session, so that it outlives a kill and can note the exit code.
supervise='perl - "$0/log" "$1" setsid --wait bash -c "echo \$\$ >\"\$0/pid\"; . \"\$0/script\"" "$0" 9>&-
  echo $? >"$0/exit.new"; mv "$0/exit.new" "$0/exit"'
setsid --fork bash -c "$supervise" "$job" '{{ piece_bytes }}' <<<'{{ writer }}' &>/dev/null
until [ -s "$job/pid" ] || [ "$SECONDS" -gt 60 ]; do sleep 0.02; done
#% elif action == "list" or action == "prune"
for job in "$jobs"/*; do
  [ -e "$job/lock" ] || continue
  now=$(state "$job")
  printf '%s %s %s\n' "${job##*/}" "$now" "$(<"$job/note")"
  #% if action == "prune"
  [ "$now" = running ] || rm -rf "$job"
  #% endif
done
#% else
[ -e "$job/lock" ] || { echo absent && exit 4; }
#% if action == "wait"
flock --shared --wait '{{ amount }}' "$job/lock" true
state "$job"
#% elif action == "kill"
if [ "$(state "$job")" = running ]; then
  read -r session <"$job/pid"
  pkill -TERM --session "$session"
  give_up=$((SECONDS + 10))
  while pkill -0 --session "$session" && [ "$SECONDS" -lt "$give_up" ]; do sleep 0.1; done
  pkill -KILL --session "$session"
  flock --shared --wait 30 "$job/lock" true
fi
state "$job"
#% elif action == "follow"
exec perl - "$job/log" follow "$job/lock" <<<'{{ reader }}'
#% else
exec perl - "$job/log" '{{ action }}' '{{ amount }}' <<<'{{ reader }}'
#% endif
#% endif
