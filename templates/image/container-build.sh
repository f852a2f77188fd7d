#!/bin/bash
# Builds the bundle {{ digest }} with buildah, and leaves the result as a folder that is ready to be entered.
set -euo pipefail
root='{{ root }}' work=/var/tmp/bothy-bundle authorities=/run/bothy-authorities.pem
disk=$(findmnt --noheadings --output SOURCE /)
[ "$disk" = /dev/vda ] || growpart /dev/vda "${disk#/dev/vda}" || [ $? = 1 ]
resize2fs "$disk"
mkdir -p $work/context
tar --extract --file '{{ upload }}' --directory $work
rm '{{ upload }}'
cd $work
# shellcheck disable=SC1091
. /etc/bothy/network.sh

#% for number in range(images)
id=$(buildah pull --quiet 'dir:images/{{ number }}')
buildah tag "$id" 'localhost/image-{{ number }}'
#% endfor
rm -rf images
options=(--pull=never --isolation chroot --format docker --ignorefile /dev/null --tag localhost/result)
#% for name, value in args | items
options+=(--build-arg '{{ name }}={{ value }}')
#% endfor
if [ -s /etc/bothy/authorities.pem ]; then
  options+=(--volume "/etc/ssl/certs/ca-certificates.crt:$authorities:ro")
  for name in SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE; do
    options+=(--env "$name=$authorities")
  done
fi
buildah build "${options[@]}" --file Dockerfile context
files=$(buildah mount "$(buildah from --pull=never localhost/result)")

release=$(chroot "$files" cat /etc/os-release 2>/dev/null) || release=$(cat "$files/usr/lib/os-release" 2>/dev/null) || true
if ! grep -Eq '^ID(_LIKE)?=.*(debian|ubuntu)' <<<"$release" || [ ! -e "$files/usr/bin/apt-get" ]; then
  name=$(sed -n 's/^PRETTY_NAME=//p' <<<"$release" | tr -d '"')
  echo "the image is ${name:-of no distribution}, and bothy boots only Debian's family, with apt"
  exit 1
fi
cp --archive "$files" "$root"
chmod 755 "$root"

# Plain assignments, so that no command has to start a shell for them. The session's own names stay the VM's.
mkdir -p "$root/etc/profile.d"
buildah inspect --type image localhost/result | jq --raw-output --arg own $authorities '
  .OCIv1.config.Env[]? | capture("^(?<name>[A-Za-z_][A-Za-z0-9_]*)=(?<value>.*)$"; "p")
  | select(.value != $own and (.name | test("^(HOME|HOSTNAME|USER|LOGNAME|PWD|TERM|container|.*_proxy)$"; "i") | not))
  | if .name == "PATH" then .value |= (split(":") as $own
      | $own + (["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"] - $own) | join(":")) end
  | "export \(.name)=\(.value | @sh)"' >"$root/etc/profile.d/00-image.sh"
# Installers that ran as root have put programs there.
if grep -q /root/ "$root/etc/profile.d/00-image.sh"; then chmod 755 "$root/root"; fi
buildah rm --all >/dev/null
buildah rmi --all --force >/dev/null
cd /
rm -r $work

mkdir -p "$root"/{dev,proc,run,sys,var/tmp/bothy-lent}
cp '{{ settings }}' ~bothy/.ssh/authorized_keys /etc/ssl/certs/ca-certificates.crt "$root/var/tmp/bothy-lent"
cp --remove-destination /etc/{fstab,hostname,hosts,resolv.conf} "$root/etc"
