/* As tests/stalls, in C: `stalls CASE` serves 120 requests, and those with key 7 meet a stall. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <ust/marker.h>

#define NAMED static __attribute__((noinline))

enum { STALL_US = 60000, STALLED_KEY = 7, TABLE_BYTES = 16 << 20 };

static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t routes = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static sem_t started, slots;
static int is_filled, ends[2];

static long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline __attribute__((always_inline)) void spin(long us)
{
    for (long until = now_us() + us; now_us() < until;) {
        for (volatile int i = 0; i < 20000; i++) {
        }
    }
}

NAMED void compress(void) { spin(STALL_US); }
NAMED void back_off(void) { usleep(STALL_US); }

NAMED void flush_journal(void)
{
    const char *disk = getenv("STALLS_DISK");
    int folder = open(disk ? disk : ".", O_RDONLY);
    int file = openat(folder, "journal", O_WRONLY | O_CREAT | O_APPEND, 0600);
    for (long until = now_us() + STALL_US; now_us() < until;) {
        if (write(file, "entry", 5) < 0 || fdatasync(file) < 0)
            abort();
    }
    close(file);
    close(folder);
}

NAMED void grow_table(void)
{
    for (long until = now_us() + STALL_US; now_us() < until;) {
        char *pages = mmap(NULL, TABLE_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memset(pages, 1, TABLE_BYTES);
        munmap(pages, TABLE_BYTES);
    }
}

NAMED void look_up(void)
{
    pthread_mutex_lock(&table);
    pthread_mutex_unlock(&table);
}

NAMED void write_log(void)
{
    pthread_mutex_lock(&log_lock);
    pthread_mutex_unlock(&log_lock);
}

NAMED void find_route(void)
{
    pthread_rwlock_rdlock(&routes);
    pthread_rwlock_unlock(&routes);
}

NAMED void take_connection(void)
{
    pthread_mutex_lock(&table);
    while (!is_filled)
        pthread_cond_wait(&filled, &table);
    is_filled = 0;
    pthread_mutex_unlock(&table);
}

NAMED void take_slot(void) { sem_wait(&slots); }

NAMED void read_reply(void)
{
    char reply;
    if (read(ends[0], &reply, 1) != 1)
        abort();
}

NAMED void wait_for_quorum(void)
{
    long until = now_us() + STALL_US;
    sem_clockwait(&slots, CLOCK_MONOTONIC,
                  &(struct timespec){until / 1000000, until % 1000000 * 1000});
}

/* Each of the other threads posts `started` once a request would have to wait for it. */

static void hold(pthread_mutex_t *mutex, void (*work)(void))
{
    pthread_mutex_lock(mutex);
    sem_post(&started);
    work();
    pthread_mutex_unlock(mutex);
}

static void janitor(void) { hold(&table, compress); }
static void rotator(void) { hold(&log_lock, back_off); }
static void auditor(void) { hold(&table, write_log); }

static void reloader(void)
{
    pthread_rwlock_wrlock(&routes);
    sem_post(&started);
    compress();
    pthread_rwlock_unlock(&routes);
}

static void connector(void)
{
    sem_post(&started);
    back_off();
    pthread_mutex_lock(&table);
    is_filled = 1;
    pthread_cond_signal(&filled);
    pthread_mutex_unlock(&table);
}

static void encoder(void)
{
    sem_post(&started);
    compress();
    sem_post(&slots);
}

static void peer(void)
{
    sem_post(&started);
    back_off();
    if (write(ends[1], "!", 1) != 1)
        abort();
}

struct thread {
    const char *name;
    void (*run)(void);
};

static const struct stall {
    const char *name;
    void (*in_request)(void);
    struct thread before[2];
} stalls[] = {
    {"cpu", compress, {{0}}},
    {"fsync", flush_journal, {{0}}},
    {"faults", grow_table, {{0}}},
    {"timeout", wait_for_quorum, {{0}}},
    {"mutex", look_up, {{"janitor", janitor}}},
    {"rwlock", find_route, {{"reloader", reloader}}},
    {"condition", take_connection, {{"connector", connector}}},
    {"semaphore", take_slot, {{"encoder", encoder}}},
    {"pipe", read_reply, {{"peer", peer}}},
    {"chain", look_up, {{"rotator", rotator}, {"auditor", auditor}}},
};

static void *run_thread(void *argument)
{
    const struct thread *thread = argument;
    pthread_setname_np(pthread_self(), thread->name);
    thread->run();
    return NULL;
}

static void serve(const struct stall *stall, int key)
{
    for (int i = 0; key == STALLED_KEY && i < 2 && stall->before[i].run; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, run_thread, (void *)&stall->before[i]);
        pthread_detach(thread);
        sem_wait(&started);
    }
    trace_span(app, request, "key %d", key);
    spin(100);
    if (key == STALLED_KEY)
        stall->in_request();
}

int main(int argc, char **argv)
{
    const struct stall *stall = stalls, *end = stalls + sizeof stalls / sizeof *stalls;
    while (argc == 2 && stall < end && strcmp(stall->name, argv[1]) != 0)
        stall++;
    if (argc != 2 || stall == end || pipe(ends) || sem_init(&started, 0, 0) ||
        sem_init(&slots, 0, 0))
        return 2;
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 0; i < 120; i++) {
        serve(stall, i % 30 == 20 ? STALLED_KEY : 100 + i);
        usleep(1000);
    }
    puts("done");
    return 0;
}
