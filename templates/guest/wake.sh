#!/bin/bash
# Gives a started guest its own identity and its data disk. Safe to run again.
#
# Clones of saved memory wake as twins, so the user's key is put in place last. Programs are slow to start in an
# emulated guest: few are used, and side by side.
set -eu
eval '{{ unpark }}'

printf %s '{{ entropy }}' >/dev/urandom
# Written bytes count only from the next reseed; this request, RNDRESEEDCRNG, forces one.
perl -e 'open(F, "<", "/dev/urandom") && ioctl(F, 0x5207, 0) or die "cannot reseed: $!\n"' &
jobs=($!)

replace_host_key() {
  local current='' sshd
  IFS= read -r -d '' current </etc/ssh/ssh_host_ed25519_key || true
  [ "$current" != '{{ host_private_key }}' ] || return 0
  printf %s '{{ host_private_key }}' >/etc/ssh/ssh_host_ed25519_key
  echo '{{ host_public_key }}' >/etc/ssh/ssh_host_ed25519_key.pub
  read -r sshd </run/sshd.pid
  # sshd writes this file again once it listens with the new key.
  : >/run/sshd.pid
  kill -HUP "$sshd"
  exec 4<> <(:)
  # Counted, not timed: the clock is being set meanwhile.
  local tries=6000
  until [ -s /run/sshd.pid ]; do
    ((tries--)) || { echo 'sshd did not come back with its new host key'; return 1; }
    read -r -t 0.02 -u 4 || true
  done
  #% if over_ssh
  # With ssh the only way in, a key that a power cut took back would lock bothy out.
  sync /etc/ssh/ssh_host_ed25519_key
  #% endif
}
replace_host_key &
jobs+=($!)

(
  eval '{{ clock }}'
  eval '{{ disks }}'
) &
jobs+=($!)

current=
read -r current </etc/machine-id || true
if [ "$current" != '{{ machine_id }}' ]; then
  # It may be systemd's read-only mount of /run/machine-id.
  echo '{{ machine_id }}' 2>/dev/null >/etc/machine-id || echo '{{ machine_id }}' >/run/machine-id
fi
echo '{{ hostname }}' >/proc/sys/kernel/hostname
echo '{{ hostname }}' >/etc/hostname
hosts=
while IFS= read -r line; do [[ $line == 127.0.1.1* ]] || hosts+=$line$'\n'; done </etc/hosts
printf '%s127.0.1.1 %s\n' "$hosts" '{{ hostname }}' >/etc/hosts
(eval '{{ gateway }}') &
jobs+=($!)
(eval '{{ lock }}') &
jobs+=($!)
echo '{{ manager_public_key }}' >/etc/bothy/keys/bothy

for job in "${jobs[@]}"; do wait "$job"; done
#% if mount
(eval '{{ mount }}')
#% endif
#% if host_settings
(eval '{{ host_settings }}')
#% endif
#% for service in services
systemctl start '{{ service }}'
#% endfor
echo '{{ user_public_key }}' >/run/bothy/keys/dev
