/* Markers at the edges of a program's life. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ust/marker.h>

static void mark(const char *edge)
{
    trace_mark(life, edge, "edge %s", edge);
}

static void too_early(void)
{
    mark("before the tracer");
}

__attribute__((used, section(".preinit_array"))) static void (*const preinit)(void) = too_early;

__attribute__((constructor)) static void construct(void)
{
    mark("constructor");
}

__attribute__((destructor)) static void destruct(void)
{
    mark("destructor");
}

static void at_exit(void)
{
    mark("atexit");
}

static void drop_value(void *value)
{
    (void)value;
    mark("thread-local destructor");
}

static void *start(void *key)
{
    mark("thread start");
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

int main(void)
{
    pthread_key_t key;
    pthread_t thread;

    pthread_key_create(&key, drop_value);
    pthread_create(&thread, NULL, start, &key);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        mark("forked child");
        _exit(0);
    }
    wait(NULL);
    return atexit(at_exit);
}
