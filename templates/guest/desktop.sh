#!/bin/bash
# Starts the desktop unless it runs, and the browser's driver if that is wanted. Nothing of it listens beyond the VM.
set -eu
folder='{{ folder }}'
export DISPLAY=:1
mkdir -p "$folder"
exec 9>"$folder/lock"
flock --timeout 600 9
start() { setsid "$@" </dev/null >>"$folder/log" 2>&1 9>&- & }
await() {
  for _ in {1..1200}; do
    if "$@" &>/dev/null; then return; fi
    sleep 0.1
  done
  tail -n 5 "$folder/log" >&2
  exit 1
}

if ! xdotool getdisplaygeometry &>/dev/null; then
  rm -f /tmp/.X1-lock "$folder/vnc"
  # Only the user can open the socket, so it needs no password of its own.
  start Xtigervnc :1 -geometry '{{ width }}x{{ height }}' -depth 24 -nolisten tcp -rfbport -1 -rfbunixpath "$folder/vnc" \
    -rfbunixmode 0600 -SecurityTypes None -AlwaysShared -AcceptSetDesktopSize=0 -desktop "$HOSTNAME"
  await xdotool getdisplaygeometry
  start openbox
  await xdotool get_num_desktops
fi

#% if port
driver_answers() { curl --fail --silent --noproxy '*' 'http://127.0.0.1:{{ port }}/status'; }
if ! driver_answers >/dev/null; then
  # Chromium does not read the system's authorities.
  database=$HOME/.pki/nssdb
  mkdir -p "$database"
  [ -e "$database/cert9.db" ] || certutil -N -d "sql:$database" --empty-password
  find /usr/local/share/ca-certificates -name '*.crt' -exec certutil -A -d "sql:$database" -t C,, -n {} -i {} ';'
  rm -f "$folder/session"
  start chromedriver '--port={{ port }}'
  await driver_answers
fi
#% endif
