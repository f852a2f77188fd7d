#!/bin/bash
usermod --append --groups docker dev

# The daemon has no login's environment. `local` logs are rotated, so they cannot fill the data disk.
mkdir -p /etc/docker
jq --null-input '{
  proxies: {"http-proxy": env.http_proxy, "https-proxy": env.https_proxy, "no-proxy": env.no_proxy},
  "log-driver": "local"
}' >/etc/docker/daemon.json
systemctl restart docker.service
# Each VM makes its own.
rm -f /var/lib/docker/engine-id

# A locked VM gets a daemon that is the user's own, at the usual socket.
grep -q '^dev:' /etc/subuid || usermod --add-subuids 200000-265535 --add-subgids 200000-265535 dev
cat >/etc/systemd/system/docker-rootless.service <<'END'
[Unit]
Description=Docker without root
[Service]
Type=notify
NotifyAccess=all
User=dev
RuntimeDirectory=docker-rootless
Environment=XDG_RUNTIME_DIR=/run/docker-rootless
ExecStartPre=-+modprobe --all overlay br_netfilter
ExecStartPre=+ln -sfT docker-rootless/docker.sock /run/docker.sock
# The user has no systemd of their own, which the default driver would ask.
ExecStart=/usr/share/docker.io/contrib/dockerd-rootless.sh --exec-opt native.cgroupdriver=cgroupfs --log-driver local
LimitNOFILE=1048576
TasksMax=infinity
KillMode=mixed
TimeoutStartSec=300
Restart=on-failure
END

# On vz, Lima offers Rosetta as a shared folder. Flag F opens it now, so that containers need no copy.
cat >/usr/lib/bothy/rosetta <<'END'
#!/bin/sh
mkdir -p /run/rosetta
mount -t virtiofs -o ro vz-rosetta /run/rosetta || exit 0
amd64_elf='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x3e\x00'
mask='\xff\xff\xff\xff\xff\xfe\xfe\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
printf %s ":rosetta:M::$amd64_elf:$mask:/run/rosetta/rosetta:F" >/proc/sys/fs/binfmt_misc/register
END
chmod 755 /usr/lib/bothy/rosetta
if [ "$(uname -m)" = aarch64 ]; then
  mkdir -p /etc/systemd/system/docker.service.d
  printf '[Service]\nExecStartPre=-/usr/lib/bothy/rosetta\n' >/etc/systemd/system/docker.service.d/rosetta.conf
fi
