#!/bin/bash
# Installs the guest program, which is on stdin, and the settings that go with it. No image's key depends on this.
set -eu
program='{{ program }}'
files=("$program" '{{ build_file }}')
put() {
  mkdir -p "${1%/*}"
  printf %s "$2" >"$1"
  files+=("$1")
}
link() {
  mkdir -p "${1%/*}"
  ln -sf "$2" "$1"
  files+=("$1")
}

mkdir -p "${program%/*}"
head -c '{{ size }}' >"$program.new"
[ "$(stat -c %s "$program.new")" = '{{ size }}' ]
chmod 755 "$program.new"
sync "$program.new"
mv "$program.new" "$program"

# The user's programs run in this unit, and must outlive both the guest program and one another.
put /etc/systemd/system/bothy-guest.service "[Unit]
Description=Serve the host on its virtio port
DefaultDependencies=no
After=bothy-boot.service bothy-tmp.service run-lock.mount systemd-sysctl.service
Before=shutdown.target
Conflicts=shutdown.target
StartLimitIntervalSec=0
[Service]
ExecStart=$program port
Restart=on-failure
RestartForceExitStatus=SIGHUP SIGINT SIGTERM
KillMode=process
OOMPolicy=continue
TasksMax=infinity
"
# The guest program backs off by itself, and exits with 1 when it wants another run.
put /etc/systemd/system/bothy-service@.service "[Unit]
Description=The project's service %i
DefaultDependencies=no
After=home.mount network.target
Before=shutdown.target
Conflicts=shutdown.target
StartLimitIntervalSec=0
CollectMode=inactive-or-failed
[Service]
Type=exec
User=dev
WorkingDirectory=~
ExecStart=$program service %i
StandardOutput=null
StandardError=journal
Restart=on-failure
RestartForceExitStatus=SIGHUP SIGINT SIGTERM
RestartSec=250ms
TimeoutStopSec=10
IgnoreSIGPIPE=no
OOMPolicy=continue
TasksMax=infinity
"
# It is read after the parts that add `tools`, so that it comes before them on PATH.
# shellcheck disable=SC2016 # for the login's shell
put /etc/profile.d/zzz-bothy-path.sh 'if [ "${USER-}" = dev ] && [ -s /var/lib/bothy/user/path ]; then
  IFS= read -r bothy_path </var/lib/bothy/user/path || true
  PATH=$bothy_path:$PATH
  unset bothy_path
fi
'
# /tmp is on the system disk, where memory does not cap it. It still begins each boot empty.
link /etc/systemd/system/tmp.mount /dev/null
put /etc/systemd/system/bothy-tmp.service '[Unit]
Description=Empty /tmp
DefaultDependencies=no
After=systemd-remount-fs.service
Before=ssh.service systemd-tmpfiles-setup.service
ConditionPathExists=!/run/bothy/keys/dev
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-find /tmp -xdev -mindepth 1 -delete
'
for unit in bothy-guest bothy-tmp; do link "/etc/systemd/system/multi-user.target.wants/$unit.service" "../$unit.service"; done

put /etc/sysctl.d/60-bothy.conf 'fs.inotify.max_user_watches = 1048576
fs.inotify.max_user_instances = 8192
fs.inotify.max_queued_events = 262144
vm.max_map_count = 1048576
'
/usr/lib/systemd/systemd-sysctl 60-bothy.conf
put /etc/systemd/system.conf.d/bothy.conf '[Manager]
DefaultLimitNOFILE=131072:524288
'
put /etc/systemd/system/ssh.service.d/bothy-sessions.conf '[Service]
OOMPolicy=continue
TasksMax=infinity
'
put /etc/ssh/sshd_config.d/90-bothy-user.conf "Match User dev
  ForceCommand $program login
"
# A container's root takes them over when it replaces this one.
printf '%s\n' "${files[@]}" >"$program.files"
if [ -d /run/bothy ]; then : >/run/bothy/sshd-is-stale; fi
sync -f /etc

# A guest of format 1 has a shell agent on the port, and may have an ssh session on the proxy's.
if [ -e /usr/lib/bothy/agent ]; then
  systemctl disable --now --no-reload bothy-agent.service || true
  if [[ $(ss -Hltnp 'src {{ proxy }}') =~ \"sshd[^,]*,pid=([0-9]+) ]]; then kill "${BASH_REMATCH[1]}"; fi
  rm -f /etc/systemd/system/bothy-agent.service /usr/lib/bothy/agent
fi

echo '{{ build }}' >'{{ build_file }}'
#% if has_port
systemctl daemon-reload
systemctl restart bothy-guest.service
#% endif
