#!/bin/bash
# Brings every package up to date, and removes none. Files that were edited stay as they are.
set -eu
export LC_ALL=C DEBIAN_FRONTEND=noninteractive
dpkg --configure --pending --force-confdef --force-confold
apt-get upgrade --quiet --yes --with-new-pkgs --no-install-recommends -o Dpkg::Use-Pty=false \
  -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold
rm -f /var/cache/apt/archives/*.deb
if [ -e /etc/bothy/locked ]; then
  # A new sudo comes with its usual mode.
  chgrp bothy /usr/bin/sudo
  chmod 4750 /usr/bin/sudo
fi
# A program that runs keeps the code that was replaced.
if grep -sh ' /usr/.* (deleted)$' /proc/[0-9]*/maps | grep -qvE ' /usr/lib/(bothy|locale)/'; then
  touch /run/reboot-required
fi
sync
