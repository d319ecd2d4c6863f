/* The workload's loops, for LTTng-UST. */

/* Inlines LTTng's read-side lock, which is its fastest form. The analyzer misreads that code. */
#ifndef __clang_analyzer__
#define _LGPL_SOURCE
#endif

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "provider.h"

#include <stdbool.h>
#include <stddef.h>

enum { MOST_SPARES = 10000 };

void emit_pairs(uint64_t first, uint64_t end)
{
    for (uint64_t seq = first; seq < end; seq++) {
        lttng_ust_tracepoint(bench, pair, seq, ~seq);
    }
}

void emit_texts(uint64_t first, uint64_t end, const char *text, uint16_t length)
{
    for (uint64_t seq = first; seq < end; seq++) {
        lttng_ust_tracepoint(bench, text, seq, text, length);
    }
}

void emit_entry(uint64_t seq)
{
    lttng_ust_tracepoint(bench, entry, seq);
}

void emit_exit(uint64_t seq)
{
    lttng_ust_tracepoint(bench, exit, seq);
}

/* Registers an event like bench:pair under each name. Call it once; the names must stay. */
bool add_spare_events(const char *const *names, size_t count)
{
    static struct lttng_ust_event_desc events[MOST_SPARES];
    static const struct lttng_ust_event_desc *list[MOST_SPARES];
    static struct lttng_ust_probe_desc provider;

    if (count > MOST_SPARES) {
        return false;
    }
    provider = lttng_ust__probe_desc___bench;
    provider.provider_name = "spare";
    provider.event_desc = list;
    provider.nr_events = (unsigned int)count;
    for (size_t at = 0; at < count; at++) {
        events[at] = lttng_ust__event_desc___bench_pair;
        events[at].event_name = names[at];
        events[at].probe_desc = &provider;
        list[at] = &events[at];
    }
    return lttng_ust_probe_register(&provider) != NULL;
}
