#!/bin/bash
# Prints the README's recording: a real run of the example in a terminal, as an SVG whose lines appear when they did.
#
# usage: docs/record.sh [BOTHY] >docs/recording.svg
set -euo pipefail
program=$(realpath "$(command -v "${1:-bothy}")")
work=$(mktemp -d /tmp/demo.XXX)
cp -r "$(dirname "$0")/../examples/hello" "$work"
cd "$work/hello"
trap '"$program" rm hello --yes --force --purge >&2; rm -r "$work"' EXIT
"$program" ls --json | jq -e 'all(.vms[]; .name != "hello")' >/dev/null || { trap - EXIT && echo 'hello exists' >&2 && exit 1; }
"$program" images build >&2

# The keyboard. It never ends, or the terminal would show that.
mkfifo ../keys
exec 3<>../keys

# Each line with its time. Of one that was drawn again and again, only the last drawing stays.
record() {
  local command
  for command; do
    sleep 1
    echo "\$ $command"
    sleep 1
    if [[ $command == 'bothy up' ]]; then (sleep 2 && echo y >&3) & fi
    timeout 600 script --quiet --return --command "stty cols 80; ${command/#bothy/${program@Q}}" /dev/null <&3
  done | while IFS= read -r line; do printf '%s %s\n' "$EPOCHREALTIME" "$line"; done |
    sed -E 's/\r+$//; s/ .*(\r|\x1b\[2K)/ /; s/\x1b\[[0-9;?]*[A-Za-z]//g; s/&/\&amp;/g; s/</\&lt;/g' | grep ' .'
}

record 'bothy up' 'bothy exec -- python --version' | awk '
  NR == 1 { began = $1 }
  {
    colour = $2 == "$" ? "#8fd694" : "#e4e4e4"
    rows = rows sprintf("<text x=\"16\" y=\"%d\" fill=\"%s\" style=\"animation-delay: %.2fs\">%s</text>\n",
      10 + NR * 19, colour, $1 - began, substr($0, length($1) + 2))
  }
  END {
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"%d\" xml:space=\"preserve\">\n", 26 + NR * 19
    print "<style>text { font: 14px monospace; white-space: pre; animation: appear 1ms backwards }"
    print "@keyframes appear { from { opacity: 0 } }</style>"
    printf "<rect width=\"100%%\" height=\"100%%\" rx=\"8\" fill=\"#1d2125\"/>\n%s</svg>\n", rows
  }'
