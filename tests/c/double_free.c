/* Aborts within `free`, which holds the allocator's lock. Another thread then forks, and so holds
 * the tracer's lock while it waits for that one. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <ust/marker.h>

static sem_t aborted;

static void *forker(void *argument)
{
    sem_wait(&aborted);
    fork();
    return argument;
}

static void on_abort(int number)
{
    (void)number;
    sem_post(&aborted);
    usleep(100000);
    _exit(ust_dump("crash.ust"));
}

int main(void)
{
    pthread_t thread;
    ust_flight_recorder_start("*", 0);
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort}, NULL);
    sem_init(&aborted, 0, 0);
    pthread_create(&thread, NULL, forker, NULL);
    trace_mark(app, last, MARK_NOARGS);
    void *volatile block = malloc(5000);
    void *volatile neighbour = malloc(5000);
    free(block);
    free(block); /* NOLINT(clang-analyzer-unix.Malloc) */
    return neighbour != NULL;
}
