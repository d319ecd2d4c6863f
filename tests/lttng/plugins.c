/* Loads and unloads its provider again and again, while other threads hit its tracepoints.
 * With an argument, one more thread forks all the while. */
#define LTTNG_UST_TRACEPOINT_DEFINE
#define LTTNG_UST_TRACEPOINT_PROBE_DYNAMIC_LINKAGE
#include "provider.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int is_over;

static void *hit(void *unused)
{
    while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
        lttng_ust_tracepoint(kinds, texts, "text", "12345678", 8);
    }
    return unused;
}

static void *fork_children(void *unused)
{
    while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) {
        int status = 0;
        if (!fork()) {
            /* It takes the registry's lock, and ends a child that finds it held. */
            alarm(20);
            if (!fork()) {
                _exit(0);
            }
            _exit(wait(NULL) < 0);
        }
        if (wait(&status) < 0 || status) {
            _exit(2);
        }
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[3];

    for (int i = 0; i < 3; i++) {
        pthread_create(&threads[i], NULL, argc > 1 && i == 0 ? fork_children : hit, argv);
    }
    for (int round = 0; round < 50; round++) {
        lttng_ust_tracepoint(kinds, start, -1);
        void *const provider = dlopen("./libprovider.so", RTLD_NOW);
        lttng_ust_tracepoint(kinds, start, round);
        if (!provider || dlclose(provider)) {
            return 1;
        }
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
    return 0;
}
