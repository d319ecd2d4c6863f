/* One marker for each kind of value. It is also compiled as C++. */
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>

#include <ust/marker.h>

enum colour { RED, GREEN };

struct flags {
    unsigned low : 3;
    int high : 5;
};

static void numbers(void)
{
    const struct flags flags = {5, -3};
    const bool truth = true;
    const enum colour colour = GREEN;

    trace_mark(ust, newevent, "ret is %d", 100);
    trace_mark(ust, nothing, MARK_NOARGS);
    trace_mark(c, narrow, "a %hhd b %hhu c %hd d %hu", (signed char)-1, (unsigned char)255,
               (short)-2, (unsigned short)65535);
    trace_mark(c, wide, "a %lld b %" PRIu64 " c %jd d %zu e %td f %ld g %u", -1LL, UINT64_MAX,
               (intmax_t)INT64_MIN, sizeof(int), (ptrdiff_t)-4, -5L, (unsigned)-1);
    trace_mark(c, promoted, "low %d high %d truth %d colour %d", flags.low, flags.high, truth,
               (int)colour);
    trace_mark(c, floats, "a %f b %g c %Le d %f", 1.5, 0.25F, -2.0L, (double)NAN);
    trace_mark(c, others, "at %p letter %c glyph %lc mask %#x", (void *)0xF0001000UL, 'x',
               (wint_t)0x20AC, 255U);
    trace_mark(c, prefixed, "len #4u%lu small #1d%d port #n2u%hu host #n4u%u", 7UL, 0x1FF,
               htons(8080), htonl(0x7F000001));
    trace_mark(c, starred, "n %*d x %.*f 100%% \"done\"\n", 8, 42, 2, 0.5);
    trace_mark(c, many, "%d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d "
               "%d %d %d %d %d %d %d %d", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
               17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
}

static void strings(void)
{
    static char huge[(1 << 20) + 1];
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const char *volatile none = NULL;
    char *edge = (char *)mmap(NULL, 2 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    /* Three bytes with no NUL, and then a page that cannot be read. */
    memset(edge, 'e', page);
    mprotect(edge + page, page, PROT_NONE);
    edge += page - 3;
    memset(huge, 'h', sizeof huge - 1);

    trace_mark(c, text, "empty %s none %s nul %s bad %s n %d", "", none, "a\0b", "\xff", 7);
    trace_mark(c, bounded, "star %.*s fixed %.3s negative %.*s", 3, edge, edge, -1, "all");
    trace_mark(c, huge, "text %s n %d", huge, 8);
    trace_mark(c, wide_text, "text %ls cut %.3ls n %d", L"gr\xF6n", L"gr\xF6n", 9);
}

int main(void)
{
    int on = 0;
    int off = 0;

    numbers();
    strings();
    errno = EDOM;
    trace_mark(c, on, "n %d", ++on);
    trace_mark(c, off, "n %d", ++off);
    trace_mark(c, evaluated, "on %d off %d errno_kept %d", on, off, errno == EDOM);
    {
        trace_span(c, outer, "id %d", 1);
        trace_span(c, inner, "name %s", "x");
        trace_mark(c, within, MARK_NOARGS);
    }
    trace_mark(c, after, MARK_NOARGS);
    return 0;
}
