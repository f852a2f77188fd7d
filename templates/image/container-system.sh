#!/bin/bash
# Runs in a container's root. Gives it what a base has on its first boot, and makes room for the VM's user.
set -euo pipefail
lent=/var/tmp/bothy-lent
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
# Dev containers have a stand-in that does nothing without systemd.
rm -f /usr/local/bin/systemctl /.dockerenv

# The mirrors are needed to install the program that adds the authorities, so the builder's serve until then.
mkdir -p /etc/ssl/certs /etc/apt/sources.list.d
cp $lent/ca-certificates.crt /etc/ssl/certs
bash -ec "update-ca-certificates() { :; }; . $lent/bothy-host-settings"
packages=()
#% for package in packages
packages+=('{{ package }}')
#% endfor
update() { apt-get update --quiet --error-on=any -o Acquire::Languages=none "$@"; }
if ! update; then
  # A third party's source may have gone stale since the image was made, and would fail every later layer.
  for source in /etc/apt/sources.list.d/*.{list,sources}; do
    [[ ! -e $source || $source =~ /(debian|ubuntu).sources ]] ||
      update --no-list-cleanup -o "Dir::Etc::SourceList=$source" -o Dir::Etc::SourceParts=- ||
      mv "$source" "$source.disabled"
  done
  update
fi
apt-get install --quiet --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io,confold \
  -o Dpkg::Use-Pty=false -- "${packages[@]}"
rm /etc/bothy/authorities.applied /usr/sbin/policy-rc.d
bash $lent/bothy-host-settings

if IFS=: read -r name _ _ _ _ home _ < <(getent passwd 1000); then
  printf '%s\n' "$name" "$home" "$(id --name --groups "$name")" >$lent/account
  userdel "$name"
  rm -f "/etc/sudoers.d/$name"
fi
! id dev &>/dev/null || userdel dev
for group in 1000 dev; do
  if name=$(getent group $group); then groupdel --force "${name%%:*}"; fi
done
mkdir -p /home /var/lib/bothy /etc/cloud
mv /home /var/lib/bothy/homes
mkdir /home
useradd --uid '{{ manager_uid }}' --create-home --skel /var/empty --home-dir '{{ manager_home }}' --shell /bin/bash bothy
install -D -o bothy -m 600 $lent/authorized_keys '{{ manager_home }}/.ssh/authorized_keys'
# Its name before glibc 2.35.
[ -e /usr/lib/locale/C.utf8 ] || cp -r /usr/lib/locale/C.UTF-8 /usr/lib/locale/C.utf8
