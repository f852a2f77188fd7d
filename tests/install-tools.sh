# shellcheck shell=bash
# Sourced by tests/run. Asks for root only when something is missing.

packages=(
  # Building and linting
  gcc libc6-dev jq shellcheck
  # bothy itself
  ca-certificates debian-archive-keyring e2fsprogs fakeroot git git-lfs mmdebstrap openssh-client
  openssh-server uidmap
  # The scenarios
  dosfstools fdisk iproute2 mtools procps python3-pip python3-venv rsync
  # The keychain
  dbus-bin dbus-daemon gnome-keyring libsecret-tools
  # The sandbox
  curl fish zsh
  # For building virtiofsd
  libcap-ng-dev libseccomp-dev pkg-config
)
# Node may come from elsewhere, and Debian's npm conflicts with some such packages.
command -v npm >/dev/null || packages+=(nodejs npm)
language_server_version=1.19.2
language_server_folder=${XDG_CACHE_HOME:-$HOME/.cache}/vmtest/yaml-language-server-$language_server_version
language_server=$language_server_folder/node_modules/.bin/yaml-language-server
# Root's own cache is closed to the user who runs the VMs.
if ((EUID == 0)); then python_cache=/var/cache; else python_cache=${XDG_CACHE_HOME:-$HOME/.cache}; fi
mcp_venv=$python_cache/vmtest/mcp-client
conda_folder=/var/tmp/bothy-test-tools
last_release=3a84510
case $(uname -m) in
  x86_64)
    qemu_packages=(qemu-system-x86 qemu-utils)
    # Lima's firmware.
    packages+=(ovmf)
    ;;
  *)
    qemu_packages=(qemu-system-arm qemu-utils)
    packages+=(ipxe-qemu qemu-efi-aarch64)
    ;;
esac

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

installed_version() {
  dpkg-query --show --showformat='${db:Status-Status} ${Version}' "$1" 2>/dev/null | sed -n 's/^installed //p' || true
}

apt_update() {
  # One broken third-party source is no reason to stop: the installation says if it mattered.
  as_root apt-get update --quiet || true
}

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "$@"
}

# usage: need PROGRAM [PACKAGE]
need() {
  command -v "$1" >/dev/null || { apt_update && apt_install "${2:-$1}"; }
}

# The addresses of apt's sources whose release files have these fields.
apt_sources() {
  # shellcheck disable=SC2016 # apt's own placeholder
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "$@"
}

# Debian 12's own QEMU emulates on one thread only, and is too slow for the suite.
install_backported_qemu() {
  local mirror
  if [[ -z $(apt_sources 'Codename: bookworm-backports') ]]; then
    mirror=$(apt_sources 'Codename: bookworm' | sed -n 1p)
    [[ -n $mirror ]] || fail "apt knows no Debian mirror to take bookworm-backports from"
    echo "deb ${mirror%/} bookworm-backports main" | as_root tee /etc/apt/sources.list.d/bookworm-backports.list
    apt_update
  fi
  apt_install --target-release bookworm-backports "${qemu_packages[@]}"
}

# Debian 12 has no package of it; its makers publish a crate.
install_virtiofsd() {
  [[ -x /usr/libexec/virtiofsd ]] || command -v virtiofsd >/dev/null && return
  local folder
  folder=$(mktemp -d)
  timeout 1200 cargo install --quiet --locked --debug --root "$folder" virtiofsd
  as_root install "$folder/bin/virtiofsd" /usr/local/bin
  rm -r "$folder"
}

# usage: from_conda_forge PROGRAM [PACKAGE...]
from_conda_forge() {
  local program=$1
  [[ ! -x $conda_folder/$program/bin/$program ]] || return 0
  command -v micromamba >/dev/null || fail "install micromamba, to fetch $program"
  (($# == 1)) || shift
  timeout 600 micromamba create --quiet --yes --prefix "$conda_folder/$program" --channel conda-forge "$@"
}

# Only the files of Debian's packages, which would otherwise start servers that listen on every address.
# usage: unpack_packages NAME PACKAGE...
unpack_packages() {
  local folder=$conda_folder/$1 package
  export PATH=$PATH:$folder/usr/bin:$folder/usr/sbin:$folder/bin
  [[ ! -d $folder/usr ]] || return 0
  mkdir -p "$folder"
  (cd "$folder" && apt-get download "${@:2}" && for package in ./*.deb; do dpkg-deb --extract "$package" .; done)
}

install_registry() {
  unpack_packages docker-registry docker-registry
  need skopeo
  need umoci
  need npm
}

install_cluster() {
  from_conda_forge kubectl kubernetes-{server,node,client} etcd
  export PATH=$conda_folder/kubectl/bin:$PATH
  need buildah
  unpack_packages containerd containerd runc containernetworking-plugins busybox-static
}

# For the long runs, unless BOTHY_MISE names one. conda-forge's build also runs on the guest's own libraries.
install_mise() {
  [[ -z ${BOTHY_MISE-} ]] || return 0
  from_conda_forge mise
  export BOTHY_MISE=$conda_folder/mise/bin/mise
}

# For the long runs: an aarch64 machine, and a way for mmdebstrap to run that architecture's programs.
install_aarch64() {
  local formats=/proc/sys/fs/binfmt_misc release=()
  [[ $(uname -m) == x86_64 ]] || return 0
  if [[ -z $(installed_version qemu-user-binfmt) || -z $(installed_version qemu-system-arm) ]]; then
    if [[ -n $(apt_sources 'Codename: bookworm-backports') ]]; then release=(--target-release bookworm-backports); fi
    apt_update
    apt_install "${release[@]}" arch-test qemu-efi-aarch64 qemu-system-arm qemu-user-binfmt
  fi
  # Where systemd runs, it has done both.
  [[ -e $formats/register ]] || as_root mount -t binfmt_misc binfmt_misc $formats
  [[ -e $formats/qemu-aarch64 ]] || as_root cp /usr/lib/binfmt.d/qemu-aarch64.conf $formats/register
}

# Optimized, since it is a baseline too. BOTHY_TEST_EARLIER may name another. It needs the repository's history.
install_last_release() {
  [[ -z ${BOTHY_TEST_EARLIER-} ]] || return 0
  local folder=$conda_folder/release-$last_release
  export BOTHY_TEST_EARLIER=$folder/bin/bothy
  [[ -x $BOTHY_TEST_EARLIER ]] || timeout 1800 cargo install --quiet --locked --target-dir target/last-release \
    --root "$folder" --git "file://$PWD" --rev "$last_release"
}

install_browser() {
  need chromium
  need chromedriver chromium-driver
  need npm
  # The package's own dependencies are for its server, which bothy does not use.
  unpack_packages novnc novnc
  export BOTHY_NOVNC=$conda_folder/novnc/usr/share/novnc
}

install_language_server() {
  [[ -x $language_server ]] || timeout 600 npm install --prefix "$language_server_folder" \
    --ignore-scripts --no-audit --no-fund "yaml-language-server@$language_server_version"
}

# From Debian's Python, which every user can run.
install_mcp_client() (
  cmp --quiet tests/mcp/requirements.txt "$mcp_venv/requirements.txt" && return
  umask 022
  /usr/bin/python3 -m venv --clear "$mcp_venv"
  timeout 600 "$mcp_venv/bin/pip" install --quiet --requirement tests/mcp/requirements.txt
  cp tests/mcp/requirements.txt "$mcp_venv"
)

install_tools() {
  local package missing=() needs_backport=false
  [[ -e /etc/debian_version ]] || fail "this needs Debian; elsewhere, see tests/vm/main.rs to run the scenarios by hand"
  command -v cargo >/dev/null || fail "cargo is not on PATH"
  if ! { cargo fmt --version && cargo clippy --version; } 2>/dev/null; then rustup component add rustfmt clippy; fi
  # For the guest program. rustup may not act on rust-toolchain.toml by itself.
  if command -v rustup >/dev/null; then timeout 600 rustup target add {x86_64,aarch64}-unknown-linux-musl; fi

  if grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    dpkg --compare-versions "$(installed_version "${qemu_packages[0]}")" ge 1:8.2 || needs_backport=true
  fi
  $needs_backport || packages+=("${qemu_packages[@]}")
  dpkg --compare-versions "$(installed_version bubblewrap)" ge 0.12 || missing+=(bubblewrap)
  for package in "${packages[@]}"; do
    [[ -n $(installed_version "$package") ]] || missing+=("$package")
  done

  if ((${#missing[@]})) || $needs_backport; then apt_update; fi
  if ((${#missing[@]})); then apt_install "${missing[@]}"; fi
  if $needs_backport; then install_backported_qemu; fi
  install_virtiofsd
  install_mcp_client
}
