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

# The sanitizer's terabytes of shadow memory count as data, which a reader limits unless its user has.
ulimit -S -d $((1 << 40))

left_out=(
    # They make other builds, or take too long.
    builds:: load::
    # They set or measure limits on stack and memory, which the sanitizer itself exceeds.
    p2_a_handler_never_waits p7_ p8_ p16_rings_ the_recorders_memory_does_not_grow
    # They need a `dlclose` that it has not wrapped, or load the tracer into a program without it.
    p6_a_library_is_loaded a_child_keeps_the_markers_of_a_library
)

# The subject leaks and crashes on purpose.
ASAN_OPTIONS=detect_leaks=0:handle_segv=0:quarantine_size_mb=1 UST_PREBUILT=$PWD/$dir/$triple/debug \
    cargo test --workspace --test e2e -- "${left_out[@]/#/--skip=}" "$@"
