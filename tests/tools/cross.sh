#!/usr/bin/env bash
# Runs a cargo command for another target, installing what that needs under $UST_TOOLS:
#   tests/tools/cross.sh i686-unknown-linux-gnu build --release --workspace
#   tests/tools/cross.sh aarch64-unknown-linux-gnu build -p ust-subject
# i686 needs Debian's gcc-multilib. AArch64 needs clang and lld, since Debian's cross gcc conflicts
# with that; its programs run under `qemu-aarch64 -L $UST_TOOLS/aarch64/usr/aarch64-linux-gnu`.
set -euo pipefail

triple=$1 verb=$2
shift 2
tools=${UST_TOOLS:-$HOME/.cache/ust-tools}
sysroot=$(rustc --print sysroot)
mkdir -p "$tools"
exec {lock}>"$tools/cross.lock"
flock "$lock"

unpack_aarch64_libc() {
    local root=$tools/aarch64 gcc deb
    gcc=$(gcc -dumpversion)
    if [[ ! -e $root/unpacked ]]; then
        mkdir -p "$root"
        (cd "$root" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download libc6-arm64-cross \
            libc6-dev-arm64-cross libgcc-s1-arm64-cross "libgcc-$gcc-dev-arm64-cross")
        for deb in "$root"/*.deb; do
            dpkg -x "$deb" "$root"
            rm "$deb"
        done
        touch "$root/unpacked"
    fi
    local libc=$root/usr/aarch64-linux-gnu/lib libgcc=$root/usr/lib/gcc-cross/aarch64-linux-gnu/$gcc
    printf '#!/bin/sh\nexec clang --target=aarch64-linux-gnu -fuse-ld=lld --sysroot=%q -B%q -L%q -B%q -L%q "$@"\n' \
        "$root" "$libc" "$libc" "$libgcc" "$libgcc" >"$root/aarch64-linux-gnu-gcc"
    chmod +x "$root/aarch64-linux-gnu-gcc"
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$root/aarch64-linux-gnu-gcc
}

# Where rustup cannot fetch a target, the standard library is built from its source.
use_source_of_std() {
    local source=$sysroot/lib/rustlib/src/rust/library version
    if [[ ! -d $source ]]; then
        version=$(rustc --version | cut -d' ' -f2)
        source=$tools/rust-src/lib/rustlib/src/rust/library
        [[ -d $source ]] || micromamba create -q -y -p "$tools/rust-src" -c conda-forge "rust-src=$version"
    fi
    export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$source
    build_std=(-Zbuild-std)
}

build_std=()
[[ $triple != aarch64-* ]] || unpack_aarch64_libc
if [[ ! -d $sysroot/lib/rustlib/$triple ]]; then
    if [[ -d $tools/rust-src ]] || ! timeout 120 rustup target add "$triple" 2>/dev/null; then
        use_source_of_std
    fi
fi
exec {lock}>&-
exec cargo "$verb" "${build_std[@]}" --target "$triple" "$@"
