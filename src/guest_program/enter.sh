# shellcheck shell=bash disable=SC1090,SC1091
# A profile may read or change the arguments.
bothy_argv=("$@")
set --
{
  [ "${BOTHY_TEST_ROOT-}" ] || . /etc/profile
  for bothy_name in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$bothy_name" ]; then
      . "$bothy_name"
      break
    fi
  done
} </dev/null >&2
set -- "${bothy_argv[@]}"
# Read as BASH_ENV, before a script.
if [ "$0" != bothy ]; then
  unset BASH_ENV bothy_argv bothy_name
  return
fi
for bothy_name in "${!BOTHY_GIVEN_@}"; do
  export "${bothy_name#BOTHY_GIVEN_}=${!bothy_name}"
  unset "$bothy_name"
done
if [[ $1 != */* ]] && ! type -P -- "$1" >/dev/null; then
  printf 'bothy: the VM has no program named %q\n' "$1" >&2
  exit 127
fi
exec -- "$@"
