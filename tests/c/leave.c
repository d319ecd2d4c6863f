/* Threads that are torn out of markers, again and again, and then a steady load.
 *
 *     leave jump|cancel|exit
 *
 * It prints "left" after the first part. Each line of its input then makes 1,000 ticks. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tick.h"

enum { TIMES = 200 };

static const char *how;
static sigjmp_buf timed_out;
static int is_marking;

static void leave(int number)
{
    /* NOLINTBEGIN(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): programs do it anyway */
    if (strcmp(how, "jump") == 0) {
        siglongjmp(timed_out, number);
    }
    pthread_exit(NULL);
    /* NOLINTEND(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c) */
}

static void *mark_until_torn_out(void *unused)
{
    if (sigsetjmp(timed_out, 1) != 0) {
        return unused;
    }
    /* NOLINTNEXTLINE(cert-pos47-c): this is what is being tested */
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (long n = 0;; n++) {
        trace_span(torn, span, "n %ld", n);
        trace_mark(torn, number, "n %ld", n);
        trace_mark(torn, text, "text %s", how);
        __atomic_store_n(&is_marking, 1, __ATOMIC_RELAXED);
    }
}

int main(int count, char **arguments)
{
    const struct timespec moment = {0, 20000};
    char line[16];
    unsigned long long seq = 0;

    how = arguments[count - 1];
    if (signal(SIGUSR1, leave) == SIG_ERR) {
        return 1;
    }
    for (int time = 0; time < TIMES; time++) {
        pthread_t thread;
        __atomic_store_n(&is_marking, 0, __ATOMIC_RELAXED);
        pthread_create(&thread, NULL, mark_until_torn_out, NULL);
        while (!__atomic_load_n(&is_marking, __ATOMIC_RELAXED)) {
            nanosleep(&moment, NULL);
        }
        if (strcmp(how, "cancel") == 0) {
            pthread_cancel(thread);
        } else {
            pthread_kill(thread, SIGUSR1);
        }
        pthread_join(thread, NULL);
    }

    while (puts("left") >= 0 && fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) {
        for (int n = 0; n < 1000; n++) {
            tick(0, seq++);
        }
    }
    return 0;
}
