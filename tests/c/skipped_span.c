/* A `longjmp` skips the end of an inner span. */
#include <setjmp.h>

#include <ust/marker.h>

static jmp_buf timed_out;

static void time_out(void)
{
    trace_span(app, skipped, MARK_NOARGS);
    longjmp(timed_out, 1);
}

static void request(void)
{
    trace_span(app, request, MARK_NOARGS);
    if (setjmp(timed_out) == 0) {
        time_out();
    }
}

int main(void)
{
    request();
    request();
    return 0;
}
