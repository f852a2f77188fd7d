#!/bin/bash
# Puts the secrets, a tar archive on stdin, in memory. One that is wanted and not in the archive keeps its value.
set -eu
umask 077
shopt -s nullglob
secrets=/run/bothy/user/secrets
links=/var/lib/bothy/user/secret-links
mkdir -p "$secrets"/{vars,files,git}

declare -A wanted=()
#% for entry in entries
wanted['{{ entry }}']=1
#% endfor
for file in "$secrets"/{vars,files,git}/*; do
  [ "${wanted[${file#"$secrets"/}]-}" ] || rm -f "$file"
done
tar --extract --touch --directory "$secrets"
# Has the logs' writers learn the new values now.
if [ -p "$secrets.bell" ]; then : <>"$secrets.bell"; fi

if [ -e "$links" ]; then
  while IFS= read -r -d '' link; do
    if [ -L "$link" ] && [[ $(readlink "$link") == "$secrets"/* ]]; then rm "$link"; fi
  done <"$links"
  rm "$links"
fi

# Prints the paths that are taken by something else.
link() {
  local target=$secrets/files/$1 path=$2 exclude pattern
  if [ -e "$path" ] || [[ -L $path && $(readlink "$path") != "$secrets"/* ]]; then
    echo "$path"
    return
  fi
  (umask 022 && mkdir -p -- "$(dirname -- "$path")")
  printf '%s\0' "$PWD/$path" >>"$links"
  ln -sfn -- "$target" "$path"
  exclude=$(git rev-parse --git-path info/exclude 2>/dev/null) || return 0
  pattern=/$(git rev-parse --show-prefix)$path
  pattern=${pattern//[\\*?[ ]/\\&}
  mkdir -p "${exclude%/*}"
  grep -qsxF -- "$pattern" "$exclude" || printf '\n%s\n' "$pattern" >>"$exclude"
}
cd '{{ dir }}' 2>/dev/null || exit 0
#% for name, path in links
link '{{ name }}' '{{ path }}'
#% endfor
