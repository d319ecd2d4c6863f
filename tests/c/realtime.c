/* Records a million events where any system call would kill it, and prints its page faults. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <ust/marker.h>

#define ALLOW(call)                                                                                \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static long page_faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

int main(void)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_getrusage),
                                  ALLOW(SYS_write), ALLOW(SYS_exit_group),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    const struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};

    if (mlockall(MCL_CURRENT | MCL_FUTURE)) {
        return 2;
    }
    trace_mark(rt, warm, MARK_NOARGS);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
        return 3;
    }
    const long before = page_faults();
    for (int i = 0; i < 500000; i++) {
        trace_mark(rt, tick, "i %d s %s", i, "text");
        trace_fields(rt, tock, UST_FIELD(i, i));
    }
    const long faults = page_faults() - before;
    char line[32];
    _exit(write(1, line, (size_t)snprintf(line, sizeof line, "%ld\n", faults)) < 0);
}
