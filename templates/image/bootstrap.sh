#!/bin/bash
# Runs on the host, in an empty folder: makes disk.raw, the kernel and its initrds from the apt sources in "$@".
set -euo pipefail
trap 'rm -rf root root.tar' EXIT

# The apt lists stay, since fetching them again is slow in an emulated guest.
# shellcheck disable=SC2016 # mmdebstrap sets $1 in hooks
mmdebstrap --mode="$MODE" --variant=minbase --architectures='{{ arch }}' --include='{{ packages | join(",") }}' \
  --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --skip=cleanup/apt/lists \
  --customize-hook='chroot "$1" bash -c "$SMALL_INITRD_SCRIPT"' \
  --customize-hook='echo debian >"$1/etc/hostname"; echo "127.0.0.1 localhost" >"$1/etc/hosts"' \
  --customize-hook='rm -f "$1"/etc/ssh/ssh_host_*' \
  '{{ suite }}' - "$@" >root.tar

# Without root, only fakeroot can keep the files' owners between the two programs.
as_root=(env)
[ "$MODE" = root ] || as_root=(fakeroot)
mkdir root
"${as_root[@]}" sh -ec '
  tar --extract --preserve-permissions --numeric-owner --exclude="./dev/*" --file=root.tar --directory=root
  mke2fs -q -t ext4 -E root_owner=0:0 -d root disk.raw {{ disk_mib }}M'
cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
cp root/boot/small-initrd small-initrd
