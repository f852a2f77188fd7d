#!/bin/bash
# Puts the new root in the place of the one that runs, with that one's kernel and guest program, and powers off.
set -euo pipefail
root='{{ root }}'
umount /boot/efi /etc/machine-id /var/lib/containers/storage/overlay 2>/dev/null || true
rm -rf "${root:?}/boot" "$root/lib/modules"
mv /boot "$root/boot"
mv /usr/lib/modules "$root/lib/modules"
tar --create --files-from '{{ program }}.files' '{{ program }}.files' |
  chroot "$root" /bin/tar --extract --keep-directory-symlink

# No library can be loaded halfway. systemd could not shut down without its own files, so the disk is frozen instead.
cp /usr/bin/busybox /busybox
# shellcheck disable=SC2016 # for the inner shell
exec /busybox sh -ec '
  mkdir /bothy-old
  for entry in /* /.[!.]*; do
    case $entry in
      "$0" | /bothy-old | /lost+found | /dev | /proc | /run | /sys) ;;
      *) [ ! -e "$entry" ] && [ ! -L "$entry" ] || grep -q " $entry " /proc/mounts || mv "$entry" /bothy-old ;;
    esac
  done
  for entry in "$0"/* "$0"/.[!.]*; do
    [ ! -e "$entry" ] && [ ! -L "$entry" ] || [ -e "/${entry##*/}" ] || mv "$entry" /
  done
  rm -rf /bothy-old "$0"
  sync
  fstrim / || true
  # `poweroff` would wait for ever to write its record on that disk.
  setsid sh -c "sleep 3; fsfreeze --freeze /; echo o >/proc/sysrq-trigger" </dev/null >/dev/null 2>&1 &
  sleep 1' "$root"
