/* Markers whose names and fields are not known until the program runs, as in a binding for another
 * language. They need no macro, and are listed, enabled and recorded as any other. */
#ifndef UST_RUNTIME_H
#define UST_RUNTIME_H

#include "marker.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ust_marker;

struct ust_field_description {
    const char *name;
    /* One of UST_TYPE_*. */
    int type;
};

/* All of it is copied. */
struct ust_marker_description {
    /* Neither may be empty, or hold '/', ':' or '*'. */
    const char *channel;
    const char *event;
    /* At most 64, each with a name of its own. */
    const struct ust_field_description *fields;
    size_t field_count;
    /* Not 0 for a marker that is used with `ust_marker_begin`. */
    int is_span;
    /* These may be 0 or NULL. */
    int level;
    const char *file;
    unsigned line;
};

union ust_value {
    /* For signed integers, times and durations. */
    int64_t i64;
    /* For unsigned integers, bools and pointers. */
    uint64_t u64;
    /* For UST_TYPE_F32 too. */
    double f64;
    /* For a string, with its bytes; and for a list, with the count of its elements. */
    struct {
        const void *data;
        size_t length;
    } slice;
};

/* Returns 0, EINVAL for a description that breaks a rule above, or ENOSPC if the process has no room
 * for another marker. On failure, `*marker` is NULL. It allocates, and takes a lock. */
UST_FUNCTION_(int ust_marker_create(const struct ust_marker_description *description,
                                    struct ust_marker **marker),
              (void)description; *marker = NULL; return 0)

/* No thread may use the marker from then on. Its open spans can still end. */
UST_FUNCTION_(void ust_marker_destroy(struct ust_marker *marker), (void)marker)

/* The rest are as safe as the macros, from any thread. To all of them, NULL is a marker that is off. */

UST_FUNCTION_(int ust_marker_enabled(const struct ust_marker *marker), (void)marker; return 0)

/* Records an event, with a value for each field. */
UST_FUNCTION_(void ust_marker_emit(const struct ust_marker *marker, const union ust_value *values),
              (void)marker; (void)values)

/* As `trace_span_begin`. It overwrites `*span`. */
UST_FUNCTION_(void ust_marker_begin(const struct ust_marker *marker, const union ust_value *values,
                                    struct ust_span *span),
              (void)marker; (void)values; span->state = 0)

#ifdef __cplusplus
}
#endif

#endif
