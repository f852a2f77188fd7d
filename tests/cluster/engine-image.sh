#!/bin/bash
# Builds the engine's container file on a base from mmdebstrap, and leaves an archive of it. Needs root.
#
# usage: engine-image.sh BOTHY_BINARY CACHE_FOLDER
set -euo pipefail
binary=$1 cache=$2
recipe=$(dirname "$0")/../../kubernetes/Containerfile
mkdir -p "$cache/context"
builder() { timeout 1200 buildah --root "$cache/layers" --runroot "$cache/run" "$@"; }

if ! builder inspect --type image localhost/base &>/dev/null; then
  # shellcheck disable=SC2016 # apt's own placeholder
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  timeout 900 mmdebstrap --quiet --variant=minbase --include=debian-archive-keyring trixie "$cache/base.tar" "$mirror"
  container=$(builder from scratch)
  builder add --quiet "$container" "$cache/base.tar" /
  builder commit --quiet --rm "$container" localhost/base
  rm "$cache/base.tar"
fi
install -m 755 "$binary" "$cache/context/bothy"
builder build --quiet --layers --isolation chroot --build-arg BASE=localhost/base --tag localhost/bothy:test \
  --file "$recipe" "$cache/context" >"$cache/build.log"
rm -f "$cache/engine.tar"
builder push --quiet --disable-compression localhost/bothy:test "oci-archive:$cache/engine.tar:localhost/bothy:test"
builder rmi --prune >/dev/null
