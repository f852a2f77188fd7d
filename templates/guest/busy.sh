#!/bin/bash
# Prints why the guest is in use, or nothing.
# This script's parent is the guest program.
for server in $PPID $(pgrep --uid dev '^sshd'); do
  # The tool through which the host's edits arrive is nobody's session.
  if pgrep --list-full --parent "$server" | grep -qvE "^$$ |^[0-9]+ [^ ]+ tool .\"Workspace\""; then
    echo 'a session is open' && exit
  fi
done
for lock in ~/.local/state/bothy/jobs/*/lock; do
  if [ -e "$lock" ] && ! flock --shared --nonblock "$lock" true; then echo 'a job is running' && exit; fi
done
# A coding agent that was left there spends its time waiting for its model, but keeps drawing.
drawn=$(tmux list-windows -a -F '#{window_activity}' 2>/dev/null | sort -n | tail -1)
lately='{{ lately }}'
if ((EPOCHSECONDS - ${drawn:-0} <= lately)); then echo 'a terminal session is printing' && exit; fi
#% for port in ports
if [ -n "$(ss -Htn state established 'sport = :{{ port }}')" ]; then echo 'a port is in use' && exit; fi
#% endfor
# In hundredths of one processor's second. It starts no program, whose work would count.
work() {
  local user nice system
  read -r _ user nice system _ </proc/stat
  printf -v "$1" %d $((user + nice + system))
}
exec 3<> <(:)
before=0 after=0
# Twice, since an idle guest has bursts too, such as its first writing back.
for _ in 1 2; do
  work before
  read -r -t 2 -u 3
  work after
  ((after - before > 60)) || exit 0
done
echo 'it is computing'
