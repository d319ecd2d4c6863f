/* Static tracepoints for C99 and C++11, with gcc or clang. Link with -lust.
 *
 *     trace_mark(db, query, "rows %d table %s", rows, table);
 *     trace_mark(app, started, MARK_NOARGS);
 *     trace_span(http, request, "id %lu", id);
 *
 * There is nothing to initialize. Record with `ustctl record -- ./app`.
 *
 * The format is a string literal, as printf takes it. Each field is named by the word before its
 * conversion. The arguments are evaluated only if the marker is on, and then once. Recording takes
 * no lock, allocates nothing and keeps errno, so a marker may stand in a signal handler.
 */
#ifndef UST_MARKER_H
#define UST_MARKER_H

#include "internal/site.h"

/* The format of a marker without fields. */
#define MARK_NOARGS " "

/* Records an event. */
#define trace_mark(channel, event, ...)                                                            \
    UST_SITE_(UST_INSTANT_, #channel, #event, __COUNTER__, ust_mark, __VA_ARGS__)

/* Begins a span, which ends with the enclosing block. It declares a variable, so it needs a place
 * where a declaration may stand. */
#define trace_span(channel, event, ...) UST_SPAN_SITE_(#channel, #event, __COUNTER__, __VA_ARGS__)

/* Room for the value of a W3C traceparent header, with its NUL. */
#define UST_TRACEPARENT_SIZE 56

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the header for a call that the current span makes, and returns 1. If this thread is in no
 * span that is being recorded, it writes an empty string and returns 0. The other side passes the
 * value to its own span: trace_span(http, request, "traceparent %s", value). */
UST_EXPORTED_ int ust_traceparent(char value[UST_TRACEPARENT_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
