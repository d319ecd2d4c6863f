/* Lives under a seccomp filter. LIBRARY is built from plugin.c.
 *
 *   confined start CALL ERRNO LIBRARY   the call fails from before start-up
 *   confined main CALL ERRNO LIBRARY    the call fails from main on
 *   confined exit 0 0 LIBRARY           any call but exit_group kills, once main has returned
 *
 * The status is 0 if it ran to its end, and 3 if one of its own calls failed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tick.h"

enum { OWN_CALL_FAILED = 3 };

static void filter(unsigned call, unsigned on_match, unsigned otherwise)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, on_match),
        BPF_STMT(BPF_RET | BPF_K, otherwise),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        abort();
    }
}

static void work(void)
{
    for (unsigned seq = 0; seq < 10; seq++) {
        trace_span(confined, step, "name %s", "work");
        tick(1, seq);
    }
}

/* Gives null if the loader has been denied a call. */
static void *load_and_hit(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    void (*hit)(unsigned);

    if (library) {
        *(void **)&hit = dlsym(library, "plugin_hit");
        hit(0);
    }
    return library;
}

int main(int count, char **arguments)
{
    void *library;
    unsigned call;
    unsigned denial;
    pid_t child;
    int status;

    if (count != 5) {
        abort();
    }
    call = (unsigned)strtoul(arguments[2], NULL, 10);
    denial = SECCOMP_RET_ERRNO | (unsigned)strtoul(arguments[3], NULL, 10);
    if (strcmp(arguments[1], "start") == 0) {
        filter(call, denial, SECCOMP_RET_ALLOW);
        execl(arguments[0], arguments[0], "started", "0", "0", arguments[4], NULL);
        return OWN_CALL_FAILED;
    }

    library = load_and_hit(arguments[4]);
    if (strcmp(arguments[1], "main") == 0) {
        filter(call, denial, SECCOMP_RET_ALLOW);
    }
    work();
    if (library) {
        dlclose(library);
    }
    /* This time it stays until the exit. */
    load_and_hit(arguments[4]);

    child = fork();
    if (child == 0) {
        work();
    } else if (child < 0 || waitpid(child, &status, 0) < 0) {
        return OWN_CALL_FAILED;
    } else if (status != 0) {
        abort();
    }
    if (strcmp(arguments[1], "exit") == 0) {
        filter(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    }
    return 0;
}
