#!/usr/bin/env bash
# Installs the independent readers that the tests check our files with, unless they are there:
#   $UST_TOOLS/venv                 Python with DuckDB, pandas and Perfetto's official protos
#   $UST_TOOLS/bin/babeltrace2.1    a reader of CTF 2
# It needs no root, and changes nothing outside that folder.
set -euo pipefail

tools=${UST_TOOLS:-$HOME/.cache/ust-tools}
packages=(duckdb==2.0.1 opentelemetry-proto==1.46.2 pandas==3.1.2 perfetto==0.59.1 protobuf==7.37.1 pyarrow==27.0.0)
# The first Debian release with babeltrace2 2.1.
release=trixie

install_python_readers() {
    local stamp=$tools/venv/installed
    [[ -f $stamp && $(<"$stamp") == "${packages[*]}" ]] && return
    python3 -m venv --clear "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
    echo "${packages[*]}" >"$stamp"
}

reads_ctf2() {
    [[ $("$1" --version 2>/dev/null) =~ ^Babeltrace\ 2\.[1-9] ]]
}

# Unpacks babeltrace2 and all that it needs, its own libc too, with a private apt state.
unpack_babeltrace() {
    local root=$1 state=$1.apt mirror deb
    # shellcheck disable=SC2016 # The variable is apt's.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p)
    if [[ -z $mirror ]]; then
        echo "apt knows no Debian mirror: run apt-get update, or put babeltrace2 2.1 on PATH" >&2
        exit 1
    fi
    rm -rf "$root" "$state"
    mkdir -p "$root" "$state"/{lists,cache/archives}/partial
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" \
        >"$state/sources.list"
    local apt=(
        apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o Acquire::Languages=none -o Dir::Etc::SourceParts=-
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::State=$state"
        -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache"
    )
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends babeltrace2
    for deb in "$state"/cache/archives/*.deb; do
        dpkg -x "$deb" "$root"
    done
    rm -rf "$state"
}

install_babeltrace() {
    local wrapper=$tools/bin/babeltrace2.1 root=$tools/babeltrace2.1 libraries loader
    reads_ctf2 "$wrapper" && return
    mkdir -p "$tools/bin"
    rm -f "$wrapper"
    if reads_ctf2 babeltrace2; then
        ln -s "$(command -v babeltrace2)" "$wrapper"
        return
    fi
    unpack_babeltrace "$root"
    libraries=$root/usr/lib/$(uname -m)-linux-gnu
    loader=("$libraries"/ld-linux*.so.*)
    {
        echo '#!/usr/bin/env bash'
        printf '%q ' exec "${loader[0]}" --library-path "$libraries" "$root/usr/bin/babeltrace2" \
            --omit-system-plugin-path --plugin-path "$libraries/babeltrace2/plugins"
        echo '"$@"'
    } >"$wrapper"
    chmod +x "$wrapper"
    "$wrapper" --version >/dev/null
}

mkdir -p "$tools"
tools=$(realpath "$tools")
install_python_readers
install_babeltrace
