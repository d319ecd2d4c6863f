/* Static tracepoints for C99 and C++11, with gcc or clang. Link with -lust.
 *
 *     trace_mark(db, query, "rows %d table %s", rows, table);
 *     trace_fields(db, put, UST_BYTES(key, p, n), UST_FIELD(sync, flag));
 *     trace_span(http, request, "id %lu", id);
 *
 * There is nothing to initialize. Record with `ustctl record -- ./app`.
 *
 * The arguments are evaluated only if the marker is on, and then once. Recording takes no lock,
 * allocates nothing and keeps errno, so a marker may stand in a signal handler. With -DUST_OFF the
 * markers are compiled out, and the program needs no library.
 */
#ifndef UST_MARKER_H
#define UST_MARKER_H

#include "types.h"

#ifdef UST_OFF
#include "internal/off.h"
#else
#include "internal/site.h"
#endif

/* ---- Events ---- */

/* Records an event. The format is a string literal, as printf takes it. Each field is named by the
 * word before its conversion, so "%d rows, %d cols" calls the second one `rows`. */
#define trace_mark(channel, event, ...)                                                            \
    UST_FORMAT_SITE_(UST_INSTANT_, 0, #channel, #event, ust_mark, __VA_ARGS__)

/* The format of a marker without fields. */
#define MARK_NOARGS " "

/* Records an event with 1 to 24 of the fields below. */
#define trace_fields(channel, event, ...)                                                          \
    UST_FIELDS_SITE_(UST_INSTANT_, 0, #channel, #event, ust_mark, __VA_ARGS__)

/* A field that takes its type from the value: a number, bool, char, enum, C string or pointer. In
 * C++, also a string, string_view, vector, array, span, chrono duration or time_point. */
#define UST_FIELD(name, ...) (ust_plain_, #name, (__VA_ARGS__), 0)
/* `length` bytes, as a list of numbers. */
#define UST_BYTES(name, pointer, length) (ust_bytes_, #name, (pointer), (length))
/* `length` bytes, as text. They need not end with a NUL. */
#define UST_STRING(name, pointer, length) (ust_string_, #name, (pointer), (length))
/* `count` numbers, of the type that `pointer` points to. */
#define UST_ARRAY(name, pointer, count) (ust_array_, #name, (pointer), (count))

/* As `trace_mark` and `trace_fields`, for a fact that later events depend on, such as a pool's size.
 * These are always on. The process keeps the first 512 KiB of such events, and every trace, snapshot
 * and dump has them, however late it begins. */
#define trace_state(channel, event, ...)                                                           \
    UST_FORMAT_SITE_(UST_STATE_, 0, #channel, #event, ust_mark, __VA_ARGS__)
#define trace_state_fields(channel, event, ...)                                                    \
    UST_FIELDS_SITE_(UST_STATE_, 0, #channel, #event, ust_mark, __VA_ARGS__)

/* Whether any trace wants the marker: a guard for costly preparation. */
#define trace_enabled(channel, event) UST_ENABLED_(0, #channel, #event)

/* ---- Spans ---- */

/* Each begins a span that ends with the enclosing block, and until then is the parent of all that
 * its thread records. It declares a variable, so it needs a place where a declaration may stand. */
#define trace_span(channel, event, ...)                                                            \
    UST_SCOPE_(UST_FORMAT_SITE_, 0, #channel, #event, __VA_ARGS__)
#define trace_span_fields(channel, event, ...)                                                     \
    UST_SCOPE_(UST_FIELDS_SITE_, 0, #channel, #event, __VA_ARGS__)

/* Each begins a span, and gives it as a `struct ust_span`, which `ust_span_end` ends. It is a child
 * of the thread's present span, and nobody's parent unless it is entered. */
#define trace_span_begin(channel, event, ...)                                                      \
    UST_DETACHED_(UST_FORMAT_SITE_, 0, #channel, #event, __VA_ARGS__)
#define trace_span_begin_fields(channel, event, ...)                                               \
    UST_DETACHED_(UST_FIELDS_SITE_, 0, #channel, #event, __VA_ARGS__)

/* Adds fields to the `struct ust_span` that `span` points to. A field `error` that is not zero or
 * empty makes its outcome an error. */
#define trace_span_record(span, ...) UST_RECORD_(span, __VA_ARGS__)

/* ---- The same, with a level: one of UST_ERROR, UST_WARN, UST_INFO, UST_DEBUG and UST_TRACE ---- */

#define trace_mark_at(level, channel, event, ...)                                                  \
    UST_FORMAT_SITE_(UST_INSTANT_, level, #channel, #event, ust_mark, __VA_ARGS__)
#define trace_fields_at(level, channel, event, ...)                                                \
    UST_FIELDS_SITE_(UST_INSTANT_, level, #channel, #event, ust_mark, __VA_ARGS__)
#define trace_enabled_at(level, channel, event) UST_ENABLED_(level, #channel, #event)
#define trace_span_at(level, channel, event, ...)                                                  \
    UST_SCOPE_(UST_FORMAT_SITE_, level, #channel, #event, __VA_ARGS__)
#define trace_span_fields_at(level, channel, event, ...)                                           \
    UST_SCOPE_(UST_FIELDS_SITE_, level, #channel, #event, __VA_ARGS__)
#define trace_span_begin_at(level, channel, event, ...)                                            \
    UST_DETACHED_(UST_FORMAT_SITE_, level, #channel, #event, __VA_ARGS__)
#define trace_span_begin_fields_at(level, channel, event, ...)                                     \
    UST_DETACHED_(UST_FIELDS_SITE_, level, #channel, #event, __VA_ARGS__)

/* Room for the value of a W3C traceparent header, with its NUL. */
#define UST_TRACEPARENT_SIZE 56

#ifdef __cplusplus
extern "C" {
#endif

/* Ends a span, on any thread. It does nothing to one that has ended, or is not being recorded. */
UST_FUNCTION_(void ust_span_end(struct ust_span *span), (void)span)

/* From the one call to the other, the span is the parent of all that this thread records. A coroutine
 * or fiber calls them when it resumes and before it suspends. The scoped spans that are open within
 * it leave and return with it, even if it is not recorded itself. Pairs of calls may nest. */
UST_FUNCTION_(void ust_span_enter(struct ust_span *span), (void)span)
UST_FUNCTION_(void ust_span_exit(struct ust_span *span), (void)span)

/* Writes the header for a call that the current span makes, and returns 1. If this thread is in no
 * span that is being recorded, it writes an empty string and returns 0. The other side passes the
 * value to its own span: trace_span(http, request, "traceparent %s", value). */
UST_FUNCTION_(int ust_traceparent(char value[UST_TRACEPARENT_SIZE]), return value[0] = 0)

/* ---- The program's own flight recorder. Both return 0 or an errno, and leave `errno` alone. ---- */

/* Keeps the newest events of the markers that fit a list such as "*" or "db:*, http:request", until
 * the process ends. `bytes` is the size of each CPU's ring, or 0 for 4 MiB. A second call adds
 * markers. It fails with EINVAL for a pattern that can fit no marker or a size above 1 GiB, ENOMEM,
 * or EBUSY if the process has no place for another trace. */
UST_FUNCTION_(int ust_flight_recorder_start(const char *markers, size_t bytes),
              (void)markers; (void)bytes; return 0)

/* Writes those events to one file, for `ustctl view FILE`. It may be called in a signal handler, and
 * other threads go on recording. It fails with ENODATA if no recorder was started, with ENOTSUP under
 * UST_DISABLE or -DUST_OFF, or as writing a file does. */
UST_FUNCTION_(int ust_dump(const char *path), (void)path; return ENOTSUP)

#ifdef __cplusplus
}

extern "C++" {
/* Ends a span when it is destroyed: ust_span_guard span(trace_span_begin(io, write, "fd %d", fd)); */
class ust_span_guard {
public:
    explicit ust_span_guard(const ust_span &span = ust_span()) noexcept : span_(span) {}
    ust_span_guard(ust_span_guard &&other) noexcept : span_(other.span_) { other.span_.state = 0; }
    ~ust_span_guard() { end(); }

    ust_span_guard &operator=(ust_span_guard &&other) noexcept
    {
        if (this != &other) {
            end();
            span_ = other.span_;
            other.span_.state = 0;
        }
        return *this;
    }

    ust_span *get() noexcept { return &span_; }
    void enter() noexcept { ust_span_enter(&span_); }
    void exit() noexcept { span_.state ? ust_span_exit(&span_) : void(); }
    void end() noexcept { span_.state ? ust_span_end(&span_) : void(); }

private:
    ust_span span_;
};
}
#endif

#endif
