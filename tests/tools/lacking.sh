#!/usr/bin/env bash
# Prints what some tests need and this machine lacks, as a value for UST_TESTS_WITHOUT.
set -euo pipefail

# Tries what the tests do: a group below our own, with a limit. Version 1 of cgroups comes first.
can_make_memory_cgroup() {
    local own group limit status=0
    own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
    if [[ -n $own ]]; then
        group=/sys/fs/cgroup/memory$own/ust-test-$$ limit=memory.limit_in_bytes
    else
        own=$(sed -n 's/^0:://p' /proc/self/cgroup)
        group=/sys/fs/cgroup$own/ust-test-$$ limit=memory.max
    fi
    mkdir "$group" 2>/dev/null || return 1
    [[ -w $group/$limit ]] || status=1
    rmdir "$group"
    return $status
}

# The kernel writes a core of any size to the working folder, and not to a program or another folder.
can_dump_core() {
    [[ $(</proc/sys/kernel/core_pattern) != *[/\|]* && $(ulimit -Hc) == unlimited ]]
}

lacking=()
((EUID == 0)) || lacking+=(root)
can_make_memory_cgroup || lacking+=(cgroup)
can_dump_core || lacking+=(cores)

for need in "${lacking[@]}"; do
    echo "WARNING: the tests that need '$need' cannot run here, and will be reported as ignored" >&2
done
echo "${lacking[*]}"
