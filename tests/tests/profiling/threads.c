/* Has threads that name themselves and end at once, and renames its main thread at its end. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile sink;

static void *flash(void *name) {
    pthread_setname_np(pthread_self(), name);
    free(sink = malloc(1001));
    return NULL;
}

int main(void) {
    free(sink = malloc(1002));
    for (int n = 0; n < 20; n++) {
        pthread_t thread;
        pthread_create(&thread, NULL, flash, "brief");
        pthread_join(thread, NULL);
    }
    usleep(300000);
    flash("renamed");
}
