#!/bin/bash
# Prints a tar of what package managers have downloaded. What they have built from the checkout stays out.
# So do the caches of NuGet and Yarn 1, which know a local package by its version alone.
set -eu
cd '/home/{{ user }}'
folders=()
for folder in .cache/{composer/files,pip/http*,pypoetry/{artifacts,cache},uv/{archive,simple,wheels}-v*} \
  .cargo/registry/{cache,index} .gradle/caches/modules-2 .hex/packages .local/share/pnpm/store .npm/_cacache \
  .yarn/berry/cache go/pkg/mod/cache/download; do
  if [ -d "$folder" ]; then folders+=("$folder"); fi
done
exec runuser --user '{{ user }}' -- tar --create --ignore-failed-read --files-from /dev/null "${folders[@]}"
