#!/bin/bash
# Fits both file systems to their disks, and gives the data disk a home and the packs' state.
set -eu

is_mounted() {
  local target
  while read -r _ target _; do [ "$target" = "$1" ] && return; done </proc/mounts
  return 1
}

# Whether a disk's size differs from the one noted in a file.
has_grown() {
  local noted=
  read -r sectors <"/sys/block/$1/size"
  [ ! -e "$2" ] || read -r noted <"$2"
  [ "$sectors" != "$noted" ]
}

#% if locked
# A former root may have prepared the disk so that this script would work for it.
chown root:root /home
chmod 755 /home
for path in /home/.bothy /home/.bothy/sectors; do [ ! -L "$path" ] || rm "$path"; done
install -d -m 700 -o root -g root /home/.bothy
#% endif

if [ ! -d /home/dev ]; then
  install -d -m 700 /home/.bothy
  rm -rf /home/.bothy/new-home
  cp -a /etc/skel /home/.bothy/new-home
  mkdir -p /home/.bothy/new-home/{code,.local/bin}
  chown -R dev:dev /home/.bothy/new-home
  mv /home/.bothy/new-home /home/dev
  sync -f /home
fi

# What a container image had in /home.
for home in /var/lib/bothy/homes/*; do
  [ ! -e "$home" ] || ln -sT "$home" "/home/${home##*/}" 2>/dev/null || true
done

# After a rebuild, its files for the home folder replace the last image's, as far as the user has left those alone.
list=.local/state/bothy/image-files
as_user() { setpriv --reuid dev --regid dev --clear-groups env --chdir /home/dev LC_ALL=C "$@"; }
if [ -e /etc/skel/$list ] && ! as_user timeout 60 cmp -s $list /etc/skel/$list; then
  # shellcheck disable=SC2016 # for the inner shell
  as_user timeout 600 sh -c 'paths() { cut -z -d " " -f 3-; }
    paths <"$0" | xargs -0r stat --printf "%s %Y %n\0" | sort -z | comm -z -12 - "$0" | paths | xargs -0r rm -f' \
    $list 2>/dev/null || true
  # The list comes last, so that all of it is done again if this is cut short.
  tar --create --directory /etc/skel --exclude ./$list . | as_user tar --extract --skip-old-files || true
  as_user cp --remove-destination /etc/skel/$list $list || true
fi

if has_grown vdb /home/.bothy/sectors; then
  resize2fs /dev/vdb
  echo "$sectors" >/home/.bothy/sectors
fi
if has_grown vda /var/lib/bothy/sectors; then
  root=$(findmnt --noheadings --output SOURCE /)
  # growpart exits with 1 when there is nothing to do.
  [ "$root" = /dev/vda ] || growpart /dev/vda "${root#/dev/vda}" || [ $? = 1 ]
  resize2fs "$root"
  echo "$sectors" >/var/lib/bothy/sectors
fi

#% for folder in state
folder='{{ folder }}'
if ! is_mounted "$folder"; then
  kept=/home/.bothy/state$folder
  #% if locked
  path=/home/.bothy
  IFS=/ read -ra parts <<<"state$folder"
  for part in "${parts[@]}"; do
    path+=/$part
    [ ! -L "$path" ] || rm "$path"
  done
  [ ! -d "$kept" ] || [ ! -d "$folder" ] || chown --reference="$folder" "$kept"
  #% endif
  mkdir -p "$folder" "${kept%/*}"
  if [ ! -d "$kept" ]; then
    rm -rf "$kept.new"
    cp -a "$folder" "$kept.new"
    sync -f /home
    mv "$kept.new" "$kept"
  fi
  mount --bind "$kept" "$folder"
fi
#% endfor
