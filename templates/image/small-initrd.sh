#!/bin/bash
# Runs inside a bootstrapped system. The stock initrd spends seconds on udev to find a disk whose name is known;
# this one loads its driver, starts the processors that an emulated boot has held back, and hands over.
set -euo pipefail
kernel=$(basename /lib/modules/*)
work=$(mktemp -d)
cd "$work"
mkdir -p bin dev root modules sys usr/lib
ln -s usr/lib lib
cp /usr/lib/klibc/bin/{sh,insmod,mount,umount,run-init} bin/
cp /usr/lib/klibc-*.so usr/lib/
{
  echo '#!/bin/sh'
  echo 'mount -t devtmpfs dev /dev'
  modprobe --set-version "$kernel" --show-depends --all virtio_pci virtio_blk ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
      xz --decompress --stdout --force "$module" >"modules/${module##*/}"
      echo "insmod /modules/${module##*/}"
    done
  cat <<'END'
mount -t sysfs sys /sys
for online in /sys/devices/system/cpu/cpu*/online; do
  [ ! -e "$online" ] || echo 1 >"$online"
done
umount /sys
mount -t ext4 -o rw /dev/vda /root
mount -o move /dev /root/dev
exec run-init /root /sbin/init
END
} >init
chmod +x init
find . | cpio --quiet --create --format=newc >/boot/small-initrd
rm -r "$work"
