name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-latest, target: x86_64-apple-darwin}
          - {runner: macos-latest, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      TARGET: ${{ matrix.target }}
      BOTHY_RELEASES_URL: ${{ github.api_url }}/repos/${{ github.repository }}/releases/latest
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - run: rustup target add "${TARGET%%-*}-unknown-linux-musl"
      - run: cargo build --locked --release --target "$TARGET"
      - run: tar -czf "bothy-$TARGET.tar.gz" LICENSE README.md -C "target/$TARGET/release" bothy
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: bothy-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum bothy-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes bothy-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
