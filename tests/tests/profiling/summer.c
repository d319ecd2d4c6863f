/* Sums into 100,000 fresh pages, each of which is one page fault, and exits with 42.
 *
 * Says "ready" and waits for a line or the end of its input. At the end it prints the sum, and how
 * it was disturbed: by signals, by a tracer, or by being stopped, which SIGCONT would follow. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGES = 100000, BATCH = 100, STRIDE = 65536 };

static volatile sig_atomic_t signals;

static void count(int signal) { signals += signal != 0; }

static int tracer(void) {
    char line[256];
    int pid = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "TracerPid: %d", &pid);
    fclose(status);
    return pid;
}

__attribute__((noinline, noclone)) static unsigned long long sum(volatile unsigned *memory) {
    unsigned long long total = 0;
    for (unsigned page = 0; page < PAGES; page++) {
        volatile unsigned *cell = memory + page % BATCH * (STRIDE / sizeof *cell);
        *cell = page;
        for (int i = 0; i < 1000; i++)
            total += *cell;
        if (page % BATCH == BATCH - 1)
            madvise((void *)memory, BATCH * STRIDE, MADV_DONTNEED);
    }
    return total;
}

int main(void) {
    void *memory = mmap(NULL, BATCH * STRIDE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, BATCH * STRIDE, MADV_NOHUGEPAGE);
    for (int number = 1; number < NSIG; number++)
        if (number != SIGSEGV && number != SIGBUS)
            signal(number, count);
    puts("ready");
    fflush(stdout);
    getchar();
    unsigned long long total = sum(memory);
    printf("sum %llu, signals %d, tracer %d\n", total, signals, tracer());
    return 42;
}
