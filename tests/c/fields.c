/* Typed fields, levels and markers that are made at run time. It is C++ too. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <ust/marker.h>
#include <ust/runtime.h>

enum colour { RED, GREEN };

static int make_marker(void)
{
    static const struct ust_field_description fields[] = {
        {"n", UST_TYPE_I32}, {"x", UST_TYPE_F32}, {"text", UST_TYPE_STRING}, {"key", UST_TYPE_BYTES}};
    struct ust_marker_description description = {"made", "event", fields, 4, 0, UST_INFO, "a.py", 3};
    struct ust_marker *marker = NULL, *refused = NULL;
    union ust_value values[4];

    values[0].i64 = -5;
    values[1].f64 = 0.5;
    values[2].slice.data = values[3].slice.data = "abc";
    values[2].slice.length = values[3].slice.length = 2;
    ust_marker_create(&description, &marker);
    ust_marker_emit(marker, values);
    ust_marker_destroy(marker);
    description.channel = "a/b";
    return ust_marker_create(&description, &refused) == EINVAL && !refused;
}

int main(void)
{
    const unsigned char key[] = {0, 255, 7};
    const double joints[] = {0.5, -1};
    const short shorts[] = {-1, 2};
    const char *const none = NULL;
    const bool flag = true;
    const enum colour colour = GREEN;
    int evaluated = 0;

    trace_fields(db, put, UST_BYTES(key, key, sizeof key), UST_ARRAY(joints, joints, 2),
                 UST_FIELD(sync, flag));
    trace_fields(db, plain, UST_FIELD(small, (signed char)-1), UST_FIELD(big, UINT64_MAX),
                 UST_FIELD(x, 1.5F), UST_FIELD(text, "hi"), UST_FIELD(none, none),
                 UST_FIELD(colour, colour), UST_FIELD(letter, (char)'x'));
    trace_fields(db, slices, UST_STRING(cut, "abcdef", 3), UST_ARRAY(shorts, shorts, 2),
                 UST_BYTES(empty, none, 0), UST_STRING(cut, "negative", -5));
    trace_fields_at(UST_DEBUG, db, detail, UST_FIELD(n, ++evaluated));
    trace_mark_at(UST_ERROR, db, failed, "code %d", 5);
    {
        trace_span_fields(db, scan, UST_FIELD(rows, 2));
    }
    const bool is_wanted = trace_enabled(db, put) && trace_enabled_at(UST_DEBUG, db, detail);
    printf("%d %d %d\n", evaluated, is_wanted, make_marker());
    return 0;
}
