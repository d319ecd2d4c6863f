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
    # Matters of taste.
    -bugprone-easily-swappable-parameters -misc-non-private-member-variables-in-classes
)

tidy() {
    local language=$1
    shift
    clang-tidy --quiet --warnings-as-errors='*' --header-filter='(tracer/include|tests)/' \
        --checks="-*,$(IFS=, && echo "${checks[*]}")" "$@" \
        -- "-std=$language" -Wall -Wextra -Itracer/include -Itests/bench/emit/c -Itests/lttng 2>&1 |
        { grep -v 'warnings\? generated\.$' || true; }
}

tidy gnu99 tests/c/*.c
tidy c++11 tests/c/*.cpp
tidy c++20 tests/c/*.cc

# The workloads for profiling and timing are built by gcc, recurse on purpose and trust their input.
checks+=(
    -clang-diagnostic-unknown-attributes -misc-no-recursion -cert-err33-c -cert-err34-c
    -bugprone-narrowing-conversions -bugprone-implicit-widening-of-multiplication-result
)
mapfile -t others < <(git ls-files '*.c' ':!tests/c')
tidy gnu99 "${others[@]}"
