/* Each way out of a span's scope. */
#include <ust/marker.h>

static int leave_by_return(int n)
{
    trace_span(scope, returned, "a %d b %d c %d d %d", n, n, n, n);
    return n;
}

int main(void)
{
    const int status = leave_by_return(0);

    for (int n = 0; n < 2; n++) {
        trace_span(scope, continued, "n %d", n);
        continue;
    }
    for (;;) {
        trace_span(scope, broken, MARK_NOARGS);
        break;
    }
    {
        trace_span(scope, jumped, MARK_NOARGS);
        goto end;
    }
end:
    return status;
}
