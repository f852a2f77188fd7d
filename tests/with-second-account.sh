#!/bin/bash
# Runs a command while an sshd on loopback lets TESTER in to the account bothy-far, which it empties first. Needs root.
# The host `far` of FOLDER/config leads there.
#
# usage: with-second-account.sh TESTER FOLDER COMMAND...
set -euo pipefail
tester=$1 folder=$2
shift 2
id bothy-far &>/dev/null || useradd --create-home --password '*' bothy-far
rm -rf ~bothy-far/.local
mkdir -p "$folder" /run/sshd
for key in host user; do ssh-keygen -qt ed25519 -N '' -f "$folder/$key"; done
chown "$tester" "$folder/user"
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
echo "far $(cat "$folder/host.pub")" >"$folder/known_hosts"
cat >"$folder/config" <<END
Host far
  HostName 127.0.0.1
  Port $port
  User bothy-far
  HostKeyAlias far
  IdentityFile $folder/user
  UserKnownHostsFile $folder/known_hosts
END
/usr/sbin/sshd -Df /dev/null -h "$folder/host" -o "ListenAddress 127.0.0.1:$port" -o "AuthorizedKeysFile $folder/user.pub" \
  -o{AllowUsers=bothy-far,PasswordAuthentication=no,PidFile=none,StrictModes=no} \
  -o "SetEnv BOTHY_ACCEL=${BOTHY_ACCEL:-tcg} BOTHY_REFRESH_DAYS=0" &
sshd=$!
trap 'kill $sshd' EXIT
"$@"
