/* Has markers, and between them a fault for each kind of checker to find. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tick.h"

static int unguarded;
static void *volatile block;

static void *race(void *unused)
{
    trace_mark(faulty, before, "name %s", "race");
    unguarded++;
    return unused;
}

int main(void)
{
    pthread_t threads[2];

    for (int at = 0; at < 2; at++) {
        pthread_create(&threads[at], NULL, race, NULL);
    }
    for (int at = 0; at < 2; at++) {
        pthread_join(threads[at], NULL);
    }

    /* libc is given bytes that were never written, and then the block is lost. */
    block = malloc(64);
    trace_mark(faulty, before, "name %s", "memcmp");
    unguarded = memcmp(block, "sixteen bytes...", 16);
    block = NULL;
    return 0;
}
