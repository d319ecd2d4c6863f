/* Obeys one letter on each line, and answers with its pid.
 *
 *   s  a state event    m  an ordinary one    w  enough of those to wrap a ring
 *   S  more state events than the store holds
 *   r  start the flight recorder    f  fork, and go on in the child */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <ust/marker.h>

int main(void)
{
    unsigned facts = 0;
    char line[8];
    trace_state_fields(db, pool, UST_FIELD(name, "primary"), UST_FIELD(size, 16));
    trace_mark(db, opened, "port %d", 5432);
    do {
        printf("%d\n", (int)getpid());
        (void)fflush(stdout);
        if (fgets(line, sizeof line, stdin) == NULL) {
            return 0;
        }
        for (int n = 0; n < (line[0] == 'w' ? 100000 : line[0] == 'm'); n++) {
            trace_mark(app, tick, "n %d", n);
        }
        for (int n = 0; n < (line[0] == 'S' ? 100000 : line[0] == 's'); n++) {
            trace_state(db, fact, "n %u", facts++);
        }
        if (line[0] == 'r' && ust_flight_recorder_start("app:*", 64 << 10) != 0) {
            abort();
        }
    } while (line[0] != 'f' || fork() == 0);
    return wait(NULL) < 0;
}
