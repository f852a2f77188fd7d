name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    # The tests need Debian. Privileges give them user namespaces.
    container:
      image: rust:1.95-trixie
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        backend: [qemu, lima]
    steps:
      - uses: actions/checkout@v5
      - name: Install Lima
        if: matrix.backend == 'lima'
        env:
          VERSION: 2.2.0
        working-directory: /tmp
        run: |
          release="https://github.com/lima-vm/lima/releases/download/v$VERSION"
          archive="lima-$VERSION-Linux-x86_64.tar.gz"
          curl --fail --location --max-time 600 --remote-name-all "$release/$archive" "$release/SHA256SUMS"
          sha256sum --check --ignore-missing SHA256SUMS
          tar --extract --file "$archive" --directory /usr/local
      - run: tests/run --backend ${{ matrix.backend }}

  # These runners cannot run VMs.
  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: rustup target add aarch64-unknown-linux-musl
      - run: cargo clippy --locked --all-targets -- -D warnings
      # The tests that are left out run the guest program, which is for Linux.
      - run: "cargo test --locked --lib -- --skip workspace:: --skip guest::"
