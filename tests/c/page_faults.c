/* Records 20,000 events on one CPU, and prints how many of them had to get pages. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <ust/marker.h>

static long page_faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

int main(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus)) {
        return 2;
    }
    int slow = 0;
    for (int i = 0; i < 20000; i++) {
        const long before = page_faults();
        trace_mark(test, tick, "i %d", i);
        slow += page_faults() != before;
    }
    printf("%d\n", slow);
}
