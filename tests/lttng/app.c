/* A program that knows only LTTng. Its argument says what it does. */
#include <errno.h>
#include <lttng/tracef.h>
#include <lttng/tracelog.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "provider.h"

static void kinds(void)
{
    static const int64_t numbers[] = {0, -2, 0x0123456789abcdef, INT64_MIN};
    static const int32_t data[] = {1, -2, 0x01020304, 4};

    for (int i = 0; i < 4; i++) {
        lttng_ust_tracepoint(kinds, integers, numbers[i]);
    }
    lttng_ust_tracepoint(kinds, floats, -1.5);
    lttng_ust_tracepoint(kinds, floats, 0.1);
    lttng_ust_tracepoint(kinds, texts, "grön \"q\"\n", "12345678", 5);
    lttng_ust_tracepoint(kinds, texts, "", "ab\0defgh", 8);
    lttng_ust_tracepoint(kinds, texts, NULL, "\0\0\0\0\0\0\0", 0);
    lttng_ust_tracepoint(kinds, lists, data, 8);
    lttng_ust_tracepoint(kinds, lists, data, 0);
    for (int n = -2; n <= 11; n++) {
        lttng_ust_tracepoint(kinds, labels, n);
    }
    lttng_ust_tracepoint(kinds, nothing);
    lttng_ust_tracef("%d of %s", 3, "five");
    lttng_ust_tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_ERR, "%.1f%%", 2.5);
    lttng_ust_tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_INFO, "fine");
}

/* Job 2 overlaps the others, and takes the longest. */
static void jobs(void)
{
    lttng_ust_tracepoint(kinds, start, 1);
    lttng_ust_tracepoint(kinds, start, 2);
    lttng_ust_tracepoint(kinds, end, 1);
    usleep(20000);
    lttng_ust_tracepoint(kinds, start, 3);
    lttng_ust_tracepoint(kinds, end, 2);
    lttng_ust_tracepoint(kinds, end, 3);
}

int main(int argc, char **argv)
{
    const char *const task = argc > 1 ? argv[1] : "kinds";

    if (!strcmp(task, "kinds")) {
        kinds();
    } else if (!strcmp(task, "jobs")) {
        jobs();
    } else if (!strcmp(task, "flood")) {
        for (int id = 0; id < 200000; id++) {
            lttng_ust_tracepoint(kinds, start, id);
        }
    } else if (!strcmp(task, "fork")) {
        const pid_t child = fork();
        errno = EDOM;
        lttng_ust_tracepoint(kinds, start, child == 0);
        lttng_ust_tracef("forked");
        return errno != EDOM || (child && waitpid(child, NULL, 0) != child);
    } else {
        for (int id = 0, letter; (letter = getchar()) != EOF; id += letter == '\n') {
            if (letter == '\n') {
                lttng_ust_tracepoint(kinds, start, id);
                lttng_ust_tracef("line %d", id);
                printf("%d\n", id);
                fflush(stdout);
            }
        }
    }
    return 0;
}
