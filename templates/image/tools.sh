#!/bin/bash
# Installs tools with mise. Their installers are third parties' code, so they run as an account with no way to root.
set -euo pipefail
folder=/opt/tools/'{{ layer }}'
config='{{ config }}'

# OpenJDK's own builds get fixes for six months only, but Temurin lacks these releases.
java_vendor=temurin
if [[ $config =~ \"java\"\ =\ \"(9|10|1[2-5])[^0-9] ]]; then java_vendor=openjdk; fi

id bothy-tools &>/dev/null || useradd --system --uid 1999 --no-create-home --shell /bin/bash bothy-tools
# Without a home folder, `mise install` does nothing and succeeds.
install -d -o bothy-tools "$folder" "$folder/home"
cd "$folder"
mise() {
  # shellcheck disable=SC2016 # for the inner shell
  runuser --user bothy-tools -- env "HOME=$folder/home" bash --login -c 'exec env "$@"' bash "MISE_DATA_DIR=$folder" \
    "MISE_GLOBAL_CONFIG_FILE=$folder/mise.toml" "MISE_RUSTUP_HOME=$folder/rustup" "MISE_CARGO_HOME=$folder/cargo" \
    MISE_YES=1 MISE_EXPERIMENTAL=1 MISE_USE_VERSIONS_HOST_TRACK=0 MISE_FETCH_REMOTE_VERSIONS_TIMEOUT=5m \
    MISE_HTTP_TIMEOUT=5m "MISE_JAVA_SHORTHAND_VENDOR=$java_vendor" /usr/local/bin/mise "$@"
}
# `mise use` would pass over the checksums.
printf %s "$config" >mise.toml
printf %s '{{ lock }}' >mise.lock
chown bothy-tools mise.toml mise.lock
mise install
mise ls --current --json >installed.json
# It passes over a tool whose versions it cannot list.
for missing in $(jq --raw-output 'to_entries[] | select(.value[0].installed | not) | .key' installed.json); do
  mise ls-remote "$missing" | tail -n 3 || true
  echo "$missing was not installed, as mise has found no such version"
  exit 1
done
#% if platforms
# Not every tool has checksums.
mise lock --global --platform '{{ platforms }}' || true
#% endif

# Written out, so that no command has to start mise.
{
  mise env --json | jq -r 'del(.PATH) | to_entries[] | select(.key | test("^[A-Z_][A-Z0-9_]*$")) |
    "export \(.key)=\(.value | @sh)"'
  mise bin-paths | jq -Rrs '"PATH=\(rtrimstr("\n") | split("\n") | join(":") | @sh):$PATH"'
} >/etc/profile.d/zz-tools-'{{ layer }}'.sh

pkill -KILL --uid bothy-tools || true
rm -rf home/.cache home/.npm downloads
# So that `npm install --global` and the like work.
chown -R --no-dereference dev:dev "$folder"
