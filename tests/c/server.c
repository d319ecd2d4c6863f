/* Answers each line of its input, as tests/rust/server.rs does. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <ust/marker.h>

static void work(const char *version)
{
    trace_span(job, run, "version %s", version);
    for (unsigned n = 0; n < 100; n++) {
        trace_mark(job, step, "version %s n %u", version, n);
    }
}

void never_called(unsigned n)
{
    trace_mark(job, unused, "n %u", n);
}

int main(void)
{
    char line[16];
    int status = 0;
    while (status == 0 && fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "work\n") == 0) {
            work("c");
        } else if (strcmp(line, "fork\n") == 0) {
            if (fork() == 0) {
                work("c");
                _exit(0);
            }
            wait(&status);
        }
        if (puts("done") < 0 || fflush(stdout) != 0) {
            return 1;
        }
    }
    return status != 0;
}
