/* A provider with each kind of field that LTTng-UST has. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER kinds
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "./provider.h"

#if !defined(PROVIDER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define PROVIDER_H

#include <arpa/inet.h>
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(kinds, integers, LTTNG_UST_TP_ARGS(int64_t, n),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_integer(int8_t, i8, n)
        lttng_ust_field_integer(uint8_t, u8, n)
        lttng_ust_field_integer(int16_t, i16, n)
        lttng_ust_field_integer(uint16_t, u16, n)
        lttng_ust_field_integer(int32_t, i32, n)
        lttng_ust_field_integer(uint32_t, u32, n)
        lttng_ust_field_integer(int64_t, i64, n)
        lttng_ust_field_integer(uint64_t, u64, n)
        lttng_ust_field_integer_nowrite(int, hidden, n)
        lttng_ust_field_integer_hex(uint32_t, mask, n)
        lttng_ust_field_integer_hex(uintptr_t, address, n)
        lttng_ust_field_integer_network(int16_t, net16, htons(n))
        lttng_ust_field_integer_network_hex(uint32_t, net32, htonl(n))))

LTTNG_UST_TRACEPOINT_EVENT(kinds, floats, LTTNG_UST_TP_ARGS(double, x),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_float(float, single, x)
        lttng_ust_field_float_nowrite(float, hidden, x)
        lttng_ust_field_float(double, twice, x)))
LTTNG_UST_TRACEPOINT_LOGLEVEL(kinds, floats, LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING)

LTTNG_UST_TRACEPOINT_EVENT(kinds, texts,
    LTTNG_UST_TP_ARGS(const char *, text, const char *, eight, unsigned, count),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_string(string, text)
        lttng_ust_field_string_nowrite(hidden, text)
        lttng_ust_field_array_text(char, fixed, eight, 8)
        lttng_ust_field_sequence_text(char, counted, eight, unsigned, count)
        lttng_ust_field_integer(int, after, 7)))

LTTNG_UST_TRACEPOINT_EVENT(kinds, lists, LTTNG_UST_TP_ARGS(const void *, data, size_t, count),
    LTTNG_UST_TP_FIELDS(
        lttng_ust_field_array(int32_t, array, data, 3)
        lttng_ust_field_array_hex(uint8_t, bytes, data, 5)
        lttng_ust_field_array_network(uint16_t, net, data, 2)
        lttng_ust_field_array_nowrite(int32_t, hidden, data, 3)
        lttng_ust_field_sequence(int16_t, sequence, data, size_t, count)
        lttng_ust_field_sequence_hex(uint64_t, words, data, uint8_t, count / 4)
        lttng_ust_field_sequence_network(int32_t, nets, data, size_t, count / 2)
        lttng_ust_field_sequence_nowrite(int16_t, unseen, data, size_t, count)
        lttng_ust_field_integer(int, after, 7)))

LTTNG_UST_TRACEPOINT_ENUM(kinds, size,
    LTTNG_UST_TP_ENUM_VALUES(
        lttng_ust_field_enum_value("BELOW", -1)
        lttng_ust_field_enum_auto("NONE")
        lttng_ust_field_enum_range("SOME", 1, 9)
        lttng_ust_field_enum_auto("TEN")))

LTTNG_UST_TRACEPOINT_EVENT(kinds, labels, LTTNG_UST_TP_ARGS(int, n),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_enum(kinds, size, int8_t, size, n)))

LTTNG_UST_TRACEPOINT_EVENT(kinds, nothing, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())

LTTNG_UST_TRACEPOINT_EVENT_CLASS(kinds, job, LTTNG_UST_TP_ARGS(int, id),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, id, id)))
LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(kinds, job, kinds, start, LTTNG_UST_TP_ARGS(int, id))
LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(kinds, job, kinds, end, LTTNG_UST_TP_ARGS(int, id))

#endif

#include <lttng/tracepoint-event.h>
