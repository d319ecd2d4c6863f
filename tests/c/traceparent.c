/* Continues the request that its argument names, and prints what it would hand on. */
#include <stdio.h>
#include <ust/marker.h>

static void hand_on(void)
{
    char value[UST_TRACEPARENT_SIZE];

    puts(ust_traceparent(value) ? value : "none");
}

int main(int argc, char **argv)
{
    hand_on();
    trace_span(http, request, "traceparent %s", argv[argc - 1]);
    hand_on();
    return 0;
}
