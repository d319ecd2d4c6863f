#!/usr/bin/env bash
# Checks all the source with each language's formatter, linter and type checker.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

tests/tools/packages.sh clang-tidy liblttng-ust-dev python3-venv shellcheck
# Rust takes the longest, and the other languages fit in while it leaves a core free.
tests/tools/lint-rust.sh &
rust=$!
trap wait EXIT

linters=${UST_TOOLS:-$HOME/.cache/ust-tools}/linters
if [[ ! -x $linters/bin/mypy ]]; then
    python3 -m venv --clear "$linters"
    "$linters/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
fi

mapfile -t scripts < <(git grep -l '^#!/usr/bin/env bash' -- ':!*.md' ':!*.rs')
shellcheck "${scripts[@]}"

mapfile -t python < <(git ls-files '*.py')
"$linters/bin/ruff" format --check --no-cache --line-length 100 "${python[@]}"
"$linters/bin/ruff" check --no-cache "${python[@]}"
"$linters/bin/mypy" --ignore-missing-imports --cache-dir target/mypy "${python[@]}"

tests/tools/lint-c.sh
wait "$rust"
