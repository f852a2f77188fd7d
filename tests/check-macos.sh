#!/bin/bash
# Type-checks and lints the code for macOS, on any system that has rustup.
set -euo pipefail
cd "$(dirname "$0")/.."

for arch in aarch64 x86_64; do
  rustup target add "$arch-apple-darwin" "$arch-unknown-linux-musl"
  # Nothing is linked, so the C that dependencies carry needs no real compiler, and no SDK.
  env "CC_${arch}_apple_darwin=true" "AR_${arch}_apple_darwin=true" SDKROOT=/ \
    cargo clippy --locked --all-targets --target "$arch-apple-darwin" -- -D warnings
done
