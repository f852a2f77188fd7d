#!/bin/bash
# The address is static: a confined network's DHCP names no router, and saved memory has to fit both kinds.
set -eu
mkdir -p /run/bothy/keys /run/bothy/user
chown dev:dev /run/bothy/user &
modprobe --all virtio_net virtio_console || true
if [ ! -e /sys/class/net/eth0 ]; then
  # A cloud image's initrd has renamed the card.
  cards=(/sys/class/net/*/device)
  IFS=/ read -r _ _ _ _ card _ <<<"${cards[0]}"
  ip link set "$card" down
  ip link set "$card" name eth0
fi
# With IPv6 on, the kernel would look for routers and neighbours.
echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6 || true
if [ -e /etc/bothy/firewall.nft ]; then nft -f /etc/bothy/firewall.nft || true; fi
ip -batch - <<'END'
link set eth0 up
address replace 192.168.5.15/24 dev eth0
route replace default via 192.168.5.2
END
# An image has no host key. This one serves until the host sends the VM's own.
[ -s /etc/ssh/ssh_host_ed25519_key ] || ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key <<<y
wait
