/* A library whose fork handlers allocate. It is initialized before a preloaded one, so they run
 * within the tracer's. */
#include <pthread.h>
#include <stdlib.h>

static void allocate(void)
{
    void *volatile block = malloc(3001);
    free(block);
}

__attribute__((constructor)) static void construct(void)
{
    pthread_atfork(allocate, allocate, allocate);
}
