#!/bin/bash
# Makes a stand-in for Debian's published cloud image from Debian's packages, without root or mounts: the same
# partitions, GRUB with the settings of the grub-cloud package for BIOS and UEFI, the stock initrd, and cloud-init.
#
# usage: make-cloud-image.sh amd64|arm64 OUTPUT_FOLDER [PACKAGE...]
set -euo pipefail
arch=$1 output=$2
shift 2
export PATH=$PATH:/usr/sbin:/sbin TMPDIR=/var/tmp
export root_uuid=0b07e000-0000-4000-8000-000000000001 root_partition=0b07e000-0000-4000-8000-000000000002
export efi_partition=0b07e000-0000-4000-8000-000000000003
bios_start=2048 efi_start=8192 root_start=262144 root_mib=2900
packages=(
  "grub-cloud-$arch" "linux-image-cloud-$arch" apparmor ca-certificates cloud-guest-utils cloud-init
  cloud-initramfs-growroot dbus e2fsprogs iproute2 libpam-systemd netplan.io openssh-server procps sudo systemd-resolved
  systemd-sysv systemd-timesyncd udev unattended-upgrades zstd "$@"
)

# Runs inside the new system.
configure() {
  echo localhost >/etc/hostname
  echo '127.0.0.1 localhost' >/etc/hosts
  rm -f /etc/ssh/ssh_host_*
  ln -sf ../run/systemd/resolve/resolv.conf /etc/resolv.conf
  mkdir -p /boot/efi /boot/grub/fonts /etc/default/grub.d
  cat >/etc/fstab <<END
PARTUUID=$root_partition / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1
PARTUUID=$efi_partition /boot/efi vfat defaults,umask=077 0 0
END
  printf '%s\n' GRUB_TIMEOUT=0 GRUB_DISABLE_LINUX_UUID=true GRUB_DISABLE_LINUX_PARTUUID=false \
    >/etc/default/grub.d/10_cloud.cfg
  cp /usr/share/grub/unicode.pf2 /boot/grub/fonts/
  for platform in /usr/lib/grub/{i386-pc,*-efi}; do
    [ ! -d "$platform" ] || cp -r "$platform" /boot/grub/
  done
  [ ! -d /boot/grub/i386-pc ] ||
    grub-mkimage -O i386-pc -p '(,gpt1)/boot/grub' -o /boot/grub/i386-pc/core.img biosdisk part_gpt ext2

  # The disk does not exist yet, so GRUB is told what it will be.
  mv /usr/sbin/grub-probe{,.real}
  cat >/usr/sbin/grub-probe <<END
#!/bin/sh
case "\$*" in
  *=device*) echo /dev/vda1 ;;
  *=fs_uuid*) echo $root_uuid ;;
  *=partuuid*) echo $root_partition ;;
  *=partmap*) echo gpt ;;
  *=fs*) echo ext2 ;;
esac
END
  chmod +x /usr/sbin/grub-probe
  install -D /dev/null "/dev/disk/by-partuuid/$root_partition"
  update-grub
  mv /usr/sbin/grub-probe{.real,}
}
CONFIGURE="$(declare -f configure); configure"
export CONFIGURE

mkdir -p "$output"
work=$(mktemp -d "$output/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# shellcheck disable=SC2016 # apt's own placeholder
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
mode=unshare as_root=(fakeroot)
((EUID)) || mode=root as_root=(env)
# shellcheck disable=SC2016 # mmdebstrap sets $1 in hooks
mmdebstrap --mode=$mode --variant=minbase --architectures="$arch" --include="${packages[*]}" \
  --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --customize-hook='chroot "$1" bash -ec "$CONFIGURE"' \
  trixie - "deb $mirror trixie main" >root.tar
mkdir root
"${as_root[@]}" sh -ec "
  tar --extract --preserve-permissions --numeric-owner --exclude='./dev/*' --file=root.tar --directory=root
  mke2fs -q -t ext4 -U $root_uuid -E root_owner=0:0 -d root root.raw ${root_mib}M"

efi_name=x64
[ "$arch" = amd64 ] || efi_name=aa64
mkdir -p EFI/BOOT EFI/debian
cp "root/usr/lib/shim/shim$efi_name.efi.signed" "EFI/BOOT/BOOT${efi_name^^}.EFI"
cp root/usr/lib/grub/*-efi-signed/"grub$efi_name.efi.signed" "EFI/BOOT/grub$efi_name.efi"
# shellcheck disable=SC2016 # GRUB's own variables
printf '%s\n' "search.fs_uuid $root_uuid root" 'set prefix=($root)/boot/grub' 'configfile $prefix/grub.cfg' \
  >EFI/debian/grub.cfg
mkfs.vfat -C -h $efi_start efi.raw $(((root_start - efi_start) / 2)) >/dev/null
mcopy -s -i efi.raw EFI ::

# The root is partition 1 but comes last, so that the guest can grow it.
truncate -s 3G disk.raw
{
  echo 'label: gpt'
  echo "disk.raw1: start=$root_start, size=${root_mib}MiB, type=linux, uuid=$root_partition"
  [ "$arch" != amd64 ] ||
    echo "disk.raw14: start=$bios_start, size=$((efi_start - bios_start)), type=21686148-6449-6E6F-744E-656564454649"
  echo "disk.raw15: start=$efi_start, size=$((root_start - efi_start)), type=uefi, uuid=$efi_partition"
} | sfdisk --quiet disk.raw
put_at() { dd of=disk.raw bs=1M oflag=seek_bytes seek="$1" conv="notrunc${2-}" status=none; }
put_at $((efi_start * 512)) ,sparse <efi.raw
put_at $((root_start * 512)) ,sparse <root.raw
if [ "$arch" = amd64 ]; then
  head -c 440 root/boot/grub/i386-pc/boot.img | put_at 0
  put_at $((bios_start * 512)) <root/boot/grub/i386-pc/core.img
  # Each stage holds the sector at which the next begins: 2048 and 2049, with the low byte first.
  printf '\x00\x08' | put_at $((0x5c))
  printf '\x01\x08' | put_at $((bios_start * 512 + 0x1f4))
fi

qemu-img convert -f raw -O qcow2 disk.raw ../cloud.qcow2
cd ..
sha512sum cloud.qcow2 >"$work/SHA512SUMS"
mv "$work/SHA512SUMS" .
