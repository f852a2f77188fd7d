#!/bin/bash
# Turns a base, on its first boot, into a system that bothy can start, wake and manage without cloud-init.
set -euo pipefail
cloud-init status --wait >/dev/null || true

put() {
  mkdir -p "${2%/*}"
  rm -f "$2"
  printf %s "$3" >"$2"
  chmod "$1" "$2"
}

useradd --create-home --uid 1000 --user-group --shell /bin/bash --password '*' dev
# Without PAM, sshd refuses an account whose password is locked.
usermod --password '*' bothy
install -d -o dev -g dev /var/lib/bothy/user

#% for path, file in files | items
put '{{ file.mode }}' '{{ path }}' '{{ file.text }}'
#% endfor

put 440 /etc/sudoers.d/bothy 'Defaults !fqdn
Defaults env_keep += "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"
bothy ALL=(ALL) NOPASSWD: ALL
'
put 440 /etc/sudoers.d/dev 'dev ALL=(ALL) NOPASSWD: ALL
'
put 644 /etc/apt/apt.conf.d/80bothy 'Acquire::http::Proxy "{{ proxy }}";
Acquire::https::Proxy "{{ proxy }}";
Acquire::Languages "none";
Acquire::PDiffs "false";
Acquire::Retries "3";
'
printf '[include]\n\tpath = /run/bothy/user/secrets/gitconfig\n' >>/etc/gitconfig
put 644 /etc/ssh/ssh_config.d/bothy.conf 'GlobalKnownHostsFile /etc/ssh/ssh_known_hosts /run/bothy/user/secrets/known_hosts
'
put 644 /etc/systemd/journald.conf.d/bothy.conf '[Journal]
Storage=volatile
'

# The user's key is under /run, so nobody logs in before the data disk is mounted. With SHLVL set, bash does not read
# ~/.bashrc before a command, where one `echo` would garble what scp and rsync answer.
put 644 /etc/ssh/sshd_config.d/00-bothy.conf 'HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /run/bothy/keys/%u /etc/bothy/keys/%u
AuthenticationMethods publickey
PermitRootLogin no
UsePAM no
PrintLastLog no
MaxSessions 1000
MaxStartups 100
StreamLocalBindUnlink yes
SetEnv SHLVL=1
'
# Every connection comes from one address, so a penalty for one probe would lock bothy out.
if sshd -t -o PerSourcePenalties=no 2>/dev/null; then
  echo 'PerSourcePenalties no' >>/etc/ssh/sshd_config.d/00-bothy.conf
fi
put 644 /etc/bothy/keys/bothy "$(cat ~bothy/.ssh/authorized_keys)"
put 644 /etc/motd ''
# vz's only console is hvc0. Named first, it does not take the place of a serial port.
if [ -e /boot/grub/grub.cfg ]; then
  # shellcheck disable=SC2016 # for GRUB's scripts
  put 644 /etc/default/grub.d/99-bothy.cfg 'GRUB_CMDLINE_LINUX="console=hvc0 $GRUB_CMDLINE_LINUX"
'
  update-grub
fi
# Every program that starts then opens one file for its locale, and not a dozen.
localedef --add-to-archive --replace /usr/lib/locale/C.utf8

# sshd does not wait for the rest of the boot, most of which is udev looking at devices.
put 644 /etc/systemd/system/ssh.service.d/bothy.conf '[Unit]
DefaultDependencies=no
After=bothy-boot.service run-lock.mount systemd-sysctl.service
Before=shutdown.target
Conflicts=shutdown.target
[Service]
ExecStartPre=
'
for unit in systemd-udevd systemd-udev-trigger systemd-logind; do
  put 644 "/etc/systemd/system/$unit.service.d/bothy.conf" $'[Service]\nCPUWeight=10\n'
done
put 644 /etc/systemd/system/bothy-boot.service '[Unit]
Description=Network address and host key
DefaultDependencies=no
After=systemd-remount-fs.service
Before=network.target ssh.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/lib/bothy/boot
[Install]
WantedBy=multi-user.target
'
put 644 /etc/systemd/system/bothy-lima.service '[Unit]
Description=Tell Lima that the boot is done
[Service]
Type=oneshot
ExecStart=/usr/lib/bothy/lima-ready
[Install]
WantedBy=dev-disk-by\x2dlabel-cidata.device
'
systemctl disable --no-reload ssh.socket 2>/dev/null || true
systemctl enable --no-reload ssh.service bothy-boot.service bothy-lima.service

mask() {
  local folder=$1
  shift
  mkdir -p "$folder"
  for name; do ln -sf /dev/null "$folder/$name"; done
}
touch /etc/cloud/cloud-init.disabled
rm -f /etc/netplan/*.yaml
# These would send packets of their own accord.
mask /etc/systemd/system apt-daily{,-upgrade}.timer unattended-upgrades.service motd-news.timer chrony.service \
  systemd-{networkd,networkd-wait-online,resolved,timesyncd}.service systemd-networkd.socket
# These only cost time at boot.
mask /etc/systemd/system getty.target ldconfig.service sshd-keygen.service modprobe@.service e2scrub_reap.service \
  {dpkg-db-backup,e2scrub_all}.timer sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount \
  sys-fs-fuse-connections.mount systemd-{firstboot,hwdb-update,journal-catalog-update,journal-flush}.service \
  systemd-{pstore,random-seed,sysusers,tmpfiles-setup-dev-early,udev-load-credentials}.service
mask /etc/systemd/system-generators cloud-init-generator netplan \
  systemd-{debug,getty,gpt-auto,hibernate-resume,run,ssh,system-update,tpm2}-generator
# The network card keeps the name eth0.
mask /etc/systemd/network 99-default.link
# Read by every login and `exec`, and of no use without cloud-init.
rm -f /etc/profile.d/*cloud*
put 644 /etc/resolv.conf ''
