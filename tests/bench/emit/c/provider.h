/* The workload's events, as an LTTng-UST provider. LTTng includes this file several times. */

#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench

#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "provider.h"

#if !defined(BENCH_PROVIDER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_PROVIDER_H

#include <lttng/tracepoint.h>
#include <stdint.h>

LTTNG_UST_TRACEPOINT_EVENT(bench, pair,
    LTTNG_UST_TP_ARGS(uint64_t, seq, uint64_t, value),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_integer(uint64_t, seq, seq)
        lttng_ust_field_integer(uint64_t, value, value)))

/* With its length given, as a Rust string's is, so that LTTng is spared a strlen. */
LTTNG_UST_TRACEPOINT_EVENT(bench, text,
    LTTNG_UST_TP_ARGS(uint64_t, seq, const char *, text, uint16_t, length),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_integer(uint64_t, seq, seq)
        lttng_ust_field_sequence_text(char, text, text, uint16_t, length)))

/* The two ends of a span. Its number pairs them. */
LTTNG_UST_TRACEPOINT_EVENT(bench, entry,
    LTTNG_UST_TP_ARGS(uint64_t, seq),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, seq, seq)))

LTTNG_UST_TRACEPOINT_EVENT(bench, exit,
    LTTNG_UST_TP_ARGS(uint64_t, seq),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, seq, seq)))

#endif

#include <lttng/tracepoint-event.h>
