# shellcheck shell=sh disable=SC1090,SC1091
# Read by every login and every `bothy exec`, so it starts no program.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH LANG="${LANG:-C.UTF-8}"
# Any npm but Debian's looks for the host's mirror under its own prefix.
export NPM_CONFIG_GLOBALCONFIG=/etc/npmrc
. /etc/bothy/network.sh

if [ "${PS1-}" ] && [ "${BASH-}" ] && [ "$BASH" != /bin/sh ]; then
  . /etc/bash.bashrc
fi
for part in /etc/profile.d/*.sh; do
  if [ -r "$part" ]; then . "$part"; fi
done

# The project's vars are data, not code: NAME=value, each ended by a zero byte.
if [ "${BASH-}${ZSH_VERSION-}" ] && [ -r /var/lib/bothy/user/vars ]; then
  # shellcheck disable=SC3045 # only in bash and zsh
  while IFS= read -r -d '' part; do export "${part?}"; done </var/lib/bothy/user/vars
fi
unset part
