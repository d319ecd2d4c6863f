#!/usr/bin/env bash
# Runs the end-to-end tests with the tracer and the tools built under AddressSanitizer.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

triple=$(rustc --print host-tuple)
dir=target/variants/asan
RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address cargo build --target "$triple" --target-dir "$dir" \
    -p ust-subject -p ust-consumerd -p ustctl -p ust-tracer --lib --bins --examples
UST_PREBUILT=$PWD/$dir/$triple/debug cargo test -p ust-tests --test e2e -- --skip builds:: "$@"
