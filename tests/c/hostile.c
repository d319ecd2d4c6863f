/* What a program may do that a tracer does not expect. Its argument chooses, and its status tells. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ust/marker.h>

static int gate[2];

static int hold_loader(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)info, (void)size, (void)unused;
    return write(gate[1], "", 1) + pause() != 0;
}

static void *walk_modules(void *unused)
{
    dl_iterate_phdr(hold_loader, NULL);
    return unused;
}

/* A child finds the loader's lock held by a thread that it does not have. */
static int exit_in_child(void)
{
    pthread_t thread;
    char byte;
    int status = 1;
    if (pipe(gate) || pthread_create(&thread, NULL, walk_modules, NULL) || read(gate[0], &byte, 1) != 1) {
        return 2;
    }
    if (fork() == 0) {
        exit(0);
    }
    wait(&status);
    _exit(status != 0);
}

static volatile sig_atomic_t walks, short_walks;

static void walk_stack(int number)
{
    void *frames[32];
    (void)number;
    walks++;
    /* NOLINTNEXTLINE(bugprone-signal-handler, cert-sig30-c): profilers do this. */
    short_walks += backtrace(frames, 32) <= 3;
}

/* A handler that interrupts a marker can walk the stack, as a profiler's does. */
static int unwind(void)
{
    const struct itimerval often = {{0, 500}, {0, 500}};
    void *frame;
    backtrace(&frame, 1);
    if (signal(SIGALRM, walk_stack) == SIG_ERR || setitimer(ITIMER_REAL, &often, NULL)) {
        return 2;
    }
    while (walks < 200) {
        trace_mark(test, walk, "n %d", walks);
    }
    return short_walks != 0;
}

/* The first call of one of the allocator's functions leaves the loader's error in place. */
static int keep_dlerror(void)
{
    void *volatile block = dlopen("/nonexistent.so", RTLD_NOW);
    if (block == NULL) {
        block = valloc(64);
    }
    free(block);
    return dlerror() == NULL;
}

int main(int count, char **words)
{
    if (count != 2) {
        return 2;
    }
    if (strcmp(words[1], "exit") == 0) {
        return exit_in_child();
    }
    return strcmp(words[1], "unwind") == 0 ? unwind() : keep_dlerror();
}
