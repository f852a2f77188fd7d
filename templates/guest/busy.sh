#!/bin/bash
# Prints why the guest is in use, or nothing.
# This script's parent is the guest program.
for server in $PPID $(pgrep --uid dev '^sshd'); do
  if pgrep --parent "$server" | grep -qvx $$; then echo 'a session is open' && exit; fi
done
for lock in ~/.local/state/bothy/jobs/*/lock; do
  if [ -e "$lock" ] && ! flock --shared --nonblock "$lock" true; then echo 'a job is running' && exit; fi
done
#% for port in ports
if [ -n "$(ss -Htn state established 'sport = :{{ port }}')" ]; then echo 'a port is in use' && exit; fi
#% endfor
# In hundredths of one processor's second.
work() {
  local user nice system
  read -r _ user nice system _ </proc/stat
  echo $((user + nice + system))
}
before=$(work)
sleep 2
if (($(work) - before > 60)); then echo 'it is computing'; fi
