#!/usr/bin/env bash
# Runs the end-to-end tests with the tracer and the tools built under AddressSanitizer.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."

triple=$(rustc --print host-tuple)
dir=target/variants/asan

UST_TESTS_WITHOUT=${UST_TESTS_WITHOUT-$(tests/tools/lacking.sh)}
export UST_TESTS_WITHOUT

sanitized() {
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address cargo "$1" --target "$triple" --target-dir "$dir" "${@:2}"
}

sanitized build -p ust-subject -p ust-consumerd -p ustctl -p ust-tracer --lib --bins --examples
# The library that it loads takes the sanitizer's runtime from it.
sanitized rustc -p ust-subject --bin subject -- -Clink-arg=-rdynamic

# The subject leaks and crashes on purpose. The tests that are left out make other builds, take too
# long, set limits that the sanitizer itself cannot bear, or need a `dlclose` that it has not wrapped.
ASAN_OPTIONS=detect_leaks=0:handle_segv=0:quarantine_size_mb=1 UST_PREBUILT=$PWD/$dir/$triple/debug \
    cargo test --workspace --test e2e -- --skip builds:: --skip load:: \
    --skip p6_a_library_is_loaded --skip p7_ --skip p8_ "$@"
