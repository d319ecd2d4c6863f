/* The least that a program needs. */
#include <ust/marker.h>

int main(void)
{
    trace_mark(ust, newevent, "ret is %d", 100);
    return 0;
}
