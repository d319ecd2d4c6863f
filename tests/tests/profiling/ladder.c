/* Spends its time in three functions, in the ratio 9:3:1, below a known chain of callers.
 *
 *   ladder ROUNDS [LIBRARY]
 *
 * Says "ready" and waits for a line or the end of its input. Only then does it load LIBRARY, which
 * is this file built with -DPLUGIN, and run that one's ladder in place of its own. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone, used))
#ifndef HOT
#define HOT hot
#endif

static volatile unsigned sink;

static long long cpu_ns(void) {
    struct timespec now;
    /* Not through the vDSO, where some kernels leave functions without symbols. */
    syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Goes by CPU time, so neither the machine's speed nor its load changes the number of samples. */
static inline __attribute__((always_inline)) void spin(int ms) {
    for (long long end = cpu_ns() + ms * 1000000LL; cpu_ns() < end;)
        for (unsigned i = 0; i < 500000; i++)
            sink += i;
}

KEEP static void HOT(void) { spin(45); }
/* The linker can be told to put this section in a segment of its own. */
KEEP __attribute__((section("far_text"))) static void warm(void) { spin(15); }
KEEP static void cool(void) { spin(5); }

KEEP static void descend(int depth) {
    volatile char ballast[512];
    ballast[0] = depth;
    if (depth > 0)
        descend(depth - 1);
    else
        HOT(), warm(), cool();
    sink += ballast[0];
}

KEEP void ladder(int rounds) {
    const char *depth = getenv("DEPTH");
    while (rounds-- > 0)
        descend(depth ? atoi(depth) : 3);
}

#ifndef PLUGIN
int main(int argc, char **argv) {
    void (*run)(int) = ladder;
    puts("ready");
    fflush(stdout);
    getchar();
    if (argc > 2) {
        void *library = dlopen(argv[2], RTLD_NOW);
        if (!library)
            return fprintf(stderr, "%s\n", dlerror()), 1;
        run = (void (*)(int))dlsym(library, "ladder");
    }
    run(atoi(argv[1]));
    return puts("done") < 0;
}
#endif
