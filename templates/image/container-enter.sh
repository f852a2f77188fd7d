#!/bin/bash
# Runs a script in the new root. Its mounts end with it, and none of the image's own programs comes before Debian's.
set -eu
# shellcheck disable=SC1091
. /etc/bothy/network.sh
printf %s '{{ script }}' >'{{ root }}/var/tmp/bothy-step'
# shellcheck disable=SC2016,SC2154 # for the inner shell; the proxy is from the file above
unshare --mount sh -ec '
  for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
  mount -t tmpfs none "$0/run"
  mkdir "$0/run/sshd" "$0/run/lock"
  exec chroot "$0" "$@"' '{{ root }}' /usr/bin/env --ignore-environment PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root \
  LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive "http_proxy=$http_proxy" "https_proxy=$http_proxy" /bin/bash /var/tmp/bothy-step
rm '{{ root }}/var/tmp/bothy-step'
