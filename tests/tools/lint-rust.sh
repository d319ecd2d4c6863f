#!/usr/bin/env bash
# Runs rustfmt and clippy over every workspace, and over the code behind features and `cfg` flags.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

for workspace in . tests/bench tests/fuzz tests/shop; do
    cargo fmt --check --all --manifest-path "$workspace/Cargo.toml"
done
# With one profile, the workspaces share what has been checked of their dependencies.
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_LTO=off \
    CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=true
cargo clippy --locked --workspace --all-targets -- -D warnings
cargo clippy --locked -p ust-tracer --features bytes,uuid --test features -- -D warnings
cargo clippy --locked -p ust-subject --features off -- -D warnings
RUSTFLAGS='--cfg loom --cfg ust_test_points' \
    cargo clippy --locked -p ust-abi --test loom --target host-tuple -- -D warnings
# These are workspaces of their own. Perfetto's C++ takes minutes, so its emitter is left out.
cargo clippy --locked --manifest-path tests/bench/Cargo.toml --target-dir target --all-targets -- -D warnings
cargo clippy --locked --manifest-path tests/shop/Cargo.toml --target-dir target -- -D warnings
CUSTOM_LIBFUZZER_PATH=/unused/libfuzzer.a \
    cargo clippy --locked --manifest-path tests/fuzz/Cargo.toml --target-dir target -- -D warnings
