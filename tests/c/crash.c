/* Four threads write to the program's own flight recorder.
 *
 *   crash dump     one of them faults, and the handler writes crash.ust
 *   crash core     one of them faults
 *   crash often    they write as fast as they can, while the main thread writes 0.ust to 9.ust
 *   crash bare     as `core`, with no flight recorder */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <ust/marker.h>

/* The rings wrap many times in the first stage, and cannot wrap in the second. */
enum { THREADS = 4, FIRST_STAGE = 50000, SECOND_STAGE = 2500 };

static pthread_barrier_t stage;
static int is_endless;
static int *volatile nowhere;

/* Each field follows from the first two, and the length varies. */
static void tick(unsigned thread, unsigned n)
{
    char text[16] = {0};
    memset(text, 'a' + (int)(n % 26), n % sizeof text);
    trace_mark(app, tick, "thread %u n %u text %s check %u", thread, n, text, ~(n + thread));
}

static void *work(void *argument)
{
    const unsigned thread = *(unsigned *)argument;
    unsigned n = 0;
    pthread_setname_np(pthread_self(), "writer");
    while (n < FIRST_STAGE) {
        tick(thread, n++);
    }
    pthread_barrier_wait(&stage);
    while (is_endless || n < FIRST_STAGE + SECOND_STAGE) {
        tick(thread, n++);
        if (n == FIRST_STAGE + 100 && !is_endless) {
            pthread_barrier_wait(&stage);
        }
        if (n == FIRST_STAGE + 200 && !is_endless && thread == 0) {
            trace_mark(app, last, "n %u", n);
            *nowhere = 1;
        }
        if (!is_endless) {
            usleep(1);
        }
    }
    pause();
    return NULL;
}

static void on_fault(int number)
{
    (void)number;
    errno = EDOM;
    if (ust_dump("crash.ust") != 0 || errno != EDOM) {
        _exit(1);
    }
}

int main(int argc, char **argv)
{
    static unsigned numbers[THREADS];
    const char *mode = argv[argc - 1];
    is_endless = strcmp(mode, "often") == 0;
    trace_state(app, pool, "threads %d", THREADS);
    if (ust_dump("early.ust") != ENODATA || ust_flight_recorder_start("app", 0) != EINVAL) {
        abort();
    }
    if (strcmp(mode, "bare") != 0 &&
        ust_flight_recorder_start("app:*", is_endless ? 64 << 10 : 1 << 20) != 0) {
        abort();
    }
    if (strcmp(mode, "dump") == 0) {
        const struct sigaction once = {.sa_handler = on_fault, .sa_flags = SA_RESETHAND};
        sigaction(SIGSEGV, &once, NULL);
    }
    pthread_barrier_init(&stage, NULL, THREADS + is_endless);
    for (unsigned thread = 0; thread < THREADS; thread++) {
        pthread_t handle;
        numbers[thread] = thread;
        pthread_create(&handle, NULL, work, &numbers[thread]);
    }
    if (!is_endless) {
        pause();
    }
    pthread_barrier_wait(&stage);
    for (char path[] = "0.ust"; path[0] <= '9'; path[0]++) {
        if (ust_dump(path) != 0) {
            abort();
        }
    }
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
    _exit(ust_dump("cut.ust") != EFBIG);
}
