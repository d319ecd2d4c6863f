/* One thread that is torn out of its markers by a timer, 200 times. */
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#include <ust/marker.h>

static sigjmp_buf timed_out;

static void time_out(int number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): programs do it anyway */
    siglongjmp(timed_out, number);
}

static void work_until_timed_out(void)
{
    const struct itimerval soon = {{0, 0}, {0, 100}};
    if (sigsetjmp(timed_out, 1) == 0 && setitimer(ITIMER_REAL, &soon, NULL) == 0) {
        for (long n = 0;; n++) {
            trace_mark(app, working, "n %ld", n);
        }
    }
}

int main(void)
{
    if (signal(SIGALRM, time_out) == SIG_ERR) {
        return 1;
    }
    for (int round = 0; round < 200; round++) {
        work_until_timed_out();
        trace_mark(app, timed_out, "round %d", round);
    }
    return 0;
}
