/* Uses the tracer in every way that a checker might object to, and has no fault of its own. It
 * records 4 ticks on each of 4 threads and in a child, and 3 in each library that it is given. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

#include "tick.h"

enum { THREADS = 4, TICKS = 4, LOADS = 3 };

/* Leaves the stack below the caller as a sanitizer sees it after real work: uninitialized. */
__attribute__((noinline)) static void soil_stack(void)
{
    char unset[32 << 10];
    __asm__ volatile("" : : "r"(unset) : "memory");
}

static void work(unsigned thread)
{
    wchar_t long_text[600] = {0};

    wmemset(long_text, L'w', 599);
    for (unsigned seq = 0; seq < TICKS; seq++) {
        soil_stack();
        trace_span(checked, request, "route %s", "/index");
        trace_span(checked, step, "seq %u", seq);
        trace_mark(checked, text, "name %s brief %ls wide %ls", "narrow", L"brief", long_text);
        soil_stack();
        tick(thread, seq);
    }
}

static void *run_thread(void *number)
{
    work(*(const unsigned *)number);
    return NULL;
}

static void load_and_unload(const char *path)
{
    for (unsigned seq = 0; seq < LOADS; seq++) {
        void (*hit)(unsigned);
        void *library;

        soil_stack();
        library = dlopen(path, RTLD_NOW);
        if (!library) {
            (void)fprintf(stderr, "%s\n", dlerror());
            abort();
        }
        *(void **)&hit = dlsym(library, "plugin_hit");
        hit(seq);
        soil_stack();
        dlclose(library);
    }
}

int main(int count, char **arguments)
{
    static unsigned numbers[THREADS] = {1, 2, 3, 4};
    pthread_t threads[THREADS];
    int status = 1;

    /* The threads are the first to hit a marker, so any of them may set up what the others use. */
    for (int at = 0; at < THREADS; at++) {
        pthread_create(&threads[at], NULL, run_thread, &numbers[at]);
    }
    for (int at = 1; at < count; at++) {
        load_and_unload(arguments[at]);
    }
    for (int at = 0; at < THREADS; at++) {
        pthread_join(threads[at], NULL);
    }

    soil_stack();
    if (fork() == 0) {
        work(1);
        return 0;
    }
    wait(&status);
    soil_stack();
    return status != 0;
}
