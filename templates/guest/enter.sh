# shellcheck shell=bash disable=SC1083,SC1090,SC1091,SC2093
#% if needs_folder
cd './{{ dir }}' 2>/dev/null || {
  echo 'bothy: the VM has no folder ~/{{ dir }}; "bothy up" brings it back, and --cwd /PATH runs elsewhere' >&2
  exit 1
}
#% if subfolder
cd './{{ subfolder }}' 2>/dev/null || {
  echo 'bothy: the VM has no folder ~/{{ dir }}/{{ subfolder }}; run this from another folder, or give --cwd /PATH' >&2
  exit 1
}
#% endif
#% elif not cwd
{ cd './{{ dir }}' && cd './{{ subfolder }}'; } 2>/dev/null ||
  echo "bothy: the VM has no copy of this folder; starting in $PWD" >&2
#% endif
#% if cwd
cd -- '{{ cwd }}' || exit 1
#% endif
#% if argv
# What a login shell reads, without the cost of starting a second shell.
{
  # Only the program needs the locale. bash loads none while LC_ALL is set, and misses its emptying by another name.
  LC_ALL=${LC_ALL:-C}
  . /etc/profile
  declare -n bothy_locale=LC_ALL
  # shellcheck disable=SC2034 # a reference
  [ "${LC_ALL@a}" = x ] || declare bothy_locale=
  for profile in ~/.bash_profile ~/.bash_login ~/.profile; do
    if [ -r "$profile" ]; then
      . "$profile"
      break
    fi
  done
} </dev/null >&2
set --{% for argument in argv %} '{{ argument }}'{% endfor %}
if [[ $1 != */* ]] && ! type -P -- "$1" >/dev/null; then
  printf 'bothy: the VM has no program named %q\n' "$1" >&2
  exit 127
fi
exec -- "$@"
#% else
exec "$SHELL" -l
#% endif
