/* Ticks as thread 0 while a handler on a small stack ticks as thread 1. Prints both counts. */
#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "tick.h"

enum { WANTED = 200, MOST_TICKS = 500000, HANDLER_STACK = 8 << 10 };

static volatile sig_atomic_t handled;

static void handle(int number)
{
    trace_span(test, handler, "number %d name %s", number, "SIGALRM");
    tick(1, (unsigned)handled);
    handled = handled + 1;
    if (handled == WANTED) {
        (void)signal(SIGALRM, SIG_IGN);
    }
}

int main(void)
{
    /* The kernel's frame, whose size depends on the processor, and a guard page below. */
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t size = getauxval(AT_MINSIGSTKSZ) + HANDLER_STACK;
    char *guard = mmap(NULL, page + size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const stack_t stack = {.ss_sp = guard + page, .ss_size = size};
    const struct sigaction action = {.sa_handler = handle, .sa_flags = SA_ONSTACK};
    const struct itimerval often = {{0, 50}, {0, 50}};
    unsigned ticks = 0;

    if (mprotect(guard, page, PROT_NONE) || sigaltstack(&stack, NULL) ||
        sigaction(SIGALRM, &action, NULL) || setitimer(ITIMER_REAL, &often, NULL)) {
        return 1;
    }
    /* The handler's is the first event, so it takes the cold path on its small stack. */
    while (!handled) {
    }
    while (handled < WANTED) {
        if (ticks < MOST_TICKS) {
            tick(0, ticks++);
        }
    }
    printf("%u %d\n", ticks, (int)handled);
    return 0;
}
