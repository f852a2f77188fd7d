#!/bin/bash
# Type-checks and lints the code for macOS, on any system that has rustup.
set -euo pipefail
cd "$(dirname "$0")/.."

rustup target add aarch64-apple-darwin
# Nothing is linked, so the C that dependencies carry needs no real compiler, and no SDK.
export CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true SDKROOT=/
exec cargo clippy --locked --all-targets --target aarch64-apple-darwin -- -D warnings
