#!/usr/bin/env bash
# Checks all the source with each language's formatter, linter and type checker.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

tests/tools/packages.sh clang-tidy liblttng-ust-dev python3-venv shellcheck
linters=${UST_TOOLS:-$HOME/.cache/ust-tools}/linters
if [[ ! -x $linters/bin/mypy ]]; then
    python3 -m venv --clear "$linters"
    "$linters/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
fi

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
    cargo clippy --locked -p ust-abi --test loom --target-dir target/variants/loom -- -D warnings
# These are workspaces of their own. Perfetto's C++ takes minutes, so its emitter is left out.
cargo clippy --locked --manifest-path tests/bench/Cargo.toml --target-dir target --all-targets -- -D warnings
cargo clippy --locked --manifest-path tests/shop/Cargo.toml --target-dir target -- -D warnings
CUSTOM_LIBFUZZER_PATH=/unused/libfuzzer.a \
    cargo clippy --locked --manifest-path tests/fuzz/Cargo.toml --target-dir target -- -D warnings

mapfile -t scripts < <(git grep -l '^#!/usr/bin/env bash' -- ':!*.md' ':!*.rs')
shellcheck "${scripts[@]}"

mapfile -t python < <(git ls-files '*.py')
"$linters/bin/ruff" format --check --no-cache --line-length 100 "${python[@]}"
"$linters/bin/ruff" check --no-cache "${python[@]}"
"$linters/bin/mypy" --ignore-missing-imports --cache-dir target/mypy "${python[@]}"

tests/tools/lint-c.sh
