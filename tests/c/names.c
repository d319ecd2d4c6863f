/* Names that are keywords to C or to a trace's metadata, and formats that need quoting. */
#include <ust/marker.h>

int main(void)
{
    trace_mark(struct, void, "event %d void %d struct %d _x %d größe %d", 1, 2, 3, 4, 5);
    trace_mark(name, quotes, "say \"%s\" \\ {a|b} 'c' ;# /* \t\x1b\n", "hi");
    trace_mark(name, twice, "n %d", 1);
    trace_mark(name, twice, "n %s more %d", "one", 2);
    /* gcc defines both of these as 1. */
    trace_mark(linux, unix, "%d", 6);
    return 0;
}
