#!/bin/bash
# Readies a booted guest for saving. What is read here is in memory for every clone.
set -eu
systemctl is-system-running --wait >/dev/null || true
udevadm settle || true
modprobe nfnetlink_queue || true
for program in /usr/sbin/{ip,nft,sshd} /usr/lib/openssh/sshd-* /usr/bin/{bash,env,git,true}; do
  [ -x "$program" ] || continue
  echo "$program"
  ldd "$program" | grep -o '/[^ ]*' || true
done | sort -u | xargs cat /usr/lib/bothy/guest /etc/ssh/sshd_config /etc/ssl/{openssl.cnf,certs/ca-certificates.crt} >/dev/null || true
# Its memory has two nodes, of which clones share the first. No page is to move between them.
echo 0 >/proc/sys/kernel/numa_balancing || true
#% if not is_woken
# A clone brings a data disk of its own. The kernel drops a disk's buffers when its last user closes it.
umount /home
#% endif
# Work that is left unfinished here would be done again by every clone.
for _ in {1..40}; do
  pgrep udev-worker >/dev/null || break
  sleep 0.25
done
sync
