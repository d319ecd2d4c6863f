#!/usr/bin/env bash
# Runs clang-tidy over our C and C++, and through them over the headers, as both languages.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

tests/tools/packages.sh clang clang-tidy g++-multilib liblttng-ust-dev

checks=(
    'clang-diagnostic-*' 'clang-analyzer-*' 'bugprone-*' 'cert-*' 'misc-*' 'performance-*' 'portability-*'
    # Feature-test macros and the linker's section bounds have reserved names.
    -bugprone-reserved-identifier -cert-dcl37-c -cert-dcl51-cpp
    # It asks for C11's Annex K, which glibc does not have.
    -clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling
    # A site reaches its gate by a distance, in another mapping.
    -performance-no-int-to-ptr
    -bugprone-easily-swappable-parameters
)

tidy() {
    local language=$1
    shift
    clang-tidy --quiet --warnings-as-errors='*' --header-filter='(tracer/include|tests)/' \
        --checks="-*,$(IFS=, && echo "${checks[*]}")" "$@" \
        -- "-std=$language" -Wall -Wextra -Itracer/include -Itests/bench/emit/c 2>&1 |
        { grep -v 'warnings\? generated\.$' || true; }
}

mapfile -t c < <(git ls-files '*.c')
mapfile -t cpp < <(git ls-files '*.cpp')
tidy gnu99 "${c[@]}"
tidy c++11 "${cpp[@]}"
