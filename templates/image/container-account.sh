#!/bin/bash
# Runs in a container's root. Makes the VM's user what the image's account with the id 1000 was.
set -euo pipefail
lent=/var/tmp/bothy-lent homes=/var/lib/bothy/homes
if [ -e $lent/account ]; then
  { read -r name && read -r home && read -ra groups; } <$lent/account
  # Further names for the same ids, which the image's scripts may use.
  [ "$name" = dev ] || useradd --non-unique --uid 1000 --gid 1000 --no-create-home --home-dir /home/dev --shell /bin/bash "$name"
  for group in "${groups[@]}"; do
    if getent group "$group" >/dev/null; then
      usermod --append --groups "$group" dev
    else
      groupadd --non-unique --gid 1000 "$group"
    fi
  done
  # The data disk covers /home. A new home begins as a copy of /etc/skel, and the old path leads there.
  kept=$homes/${home#/home/}
  if [ -d "$kept" ]; then
    cp --archive "$kept/." /etc/skel
    chown --recursive --no-dereference root: /etc/skel
    rm -r "$kept"
    [ "$home" = /home/dev ] || ln -s /home/dev "$kept"
  fi
fi
cd /etc/skel
files=$(mktemp)
find . ! -type d -printf '%s %Ts %p\0' | LC_ALL=C sort --zero-terminated >"$files"
install -d . .local .local/state .local/state/bothy
install -m 644 "$files" .local/state/bothy/image-files
rm -rf "$files" $lent "${homes:?}/dev"
