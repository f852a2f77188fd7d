#!/bin/bash
# Makes stand-ins for published container images from Debian's packages, without root, as tags of an OCI layout:
#
#   node     as the official one: Debian 12, the user `node`, and a layer that deletes a file and empties a folder
#   dev      as a dev container's base: Debian 13, the user `vscode` with sudo and a group, a stand-in for systemctl
#   alpine   only the file that says so
#
# usage: make-container-images.sh LAYOUT TAG
set -euo pipefail
layout=$1 tag=$2
export TMPDIR=/var/tmp
[ -d "$layout" ] || umoci init --layout "$layout"
! umoci stat --image "$layout:$tag" &>/dev/null || exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
image=$layout:draft
umoci new --image "$image"

# usage: add_debian SUITE PACKAGES SCRIPT
add_debian() {
  # shellcheck disable=SC2016 # apt's own placeholder, and mmdebstrap sets $1 in hooks
  SCRIPT=$3 mmdebstrap --quiet --variant=minbase --include="debian-archive-keyring,$2" \
    --customize-hook='printf "#!/bin/sh\nexit 101\n" >"$1/usr/sbin/policy-rc.d"; chroot "$1" sh -ec "$SCRIPT"' \
    "$1" - "$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)" >layer.tar
  umoci raw add-layer --image "$image" layer.tar
}

add_folder() {
  tar --create --owner 0 --group 0 --file layer.tar --directory files .
  umoci raw add-layer --image "$image" layer.tar
}

case $tag in
  node)
    add_debian bookworm ca-certificates,curl,git,nodejs 'useradd --uid 1000 --create-home --shell /bin/bash node
      mkdir /opt/emptied; touch /opt/deleted /opt/emptied/old'
    mkdir -p files/{opt/{emptied,yarn/bin},usr/local/{bin,lib/npm}}
    tar --extract --strip-components 1 --directory files/usr/local/lib/npm --file "$(npm pack --silent npm@10)"
    ln -s ../lib/npm/bin/npm-cli.js files/usr/local/bin/npm
    printf '#!/bin/sh\necho 1.22\n' | install /dev/stdin files/opt/yarn/bin/yarn
    touch files/opt/{.wh.deleted,emptied/{.wh..wh..opq,new}}
    add_folder
    umoci config --image "$image" --config.env PATH=/opt/yarn/bin:/usr/local/bin:/usr/bin:/bin \
      --config.env "NODE_MOTTO=it's \$HOME" --config.env HOME=/root
    ;;
  dev)
    add_debian trixie bash-completion,ca-certificates,curl,git,iproute2,jq,less,locales,nano,openssh-client,procps,rsync,sudo,unzip,xz-utils \
      'groupadd nvm; useradd --uid 1000 --create-home --groups nvm --shell /bin/bash vscode
      echo "vscode ALL=(root) NOPASSWD:ALL" >/etc/sudoers.d/vscode; ln -s /bin/true /usr/local/bin/systemctl'
    umoci config --image "$image" --config.env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    ;;
  alpine)
    mkdir -p files/etc
    printf 'ID=alpine\nPRETTY_NAME="Alpine Linux v3.22"\n' >files/etc/os-release
    add_folder
    ;;
esac
umoci tag --image "$image" "$tag"
