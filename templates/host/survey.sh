#!/bin/sh
# Says what kind of machine this is, and where it has a bothy whose engine has the version $1.
echo "bothy-system: $(uname -sm)"
for program in ~/.local/lib/bothy/bothy "$(command -v bothy)" ~/.cargo/bin/bothy ~/.local/bin/bothy; do
  if [ "$("$program" engine --protocol 2>/dev/null </dev/null)" = "$1" ]; then
    echo "bothy-program: $program"
    break
  fi
done
