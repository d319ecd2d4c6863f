/* What <ust/marker.h> and <ust/runtime.h> share. Include one of those. */
#ifndef UST_TYPES_H
#define UST_TYPES_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

/* How much an event matters. `record --level` chooses by it. */
#define UST_ERROR 1
#define UST_WARN 2
#define UST_INFO 3
#define UST_DEBUG 4
#define UST_TRACE 5

/* How a field is stored. */
#define UST_TYPE_U8 1
#define UST_TYPE_U16 2
#define UST_TYPE_U32 3
#define UST_TYPE_U64 4
#define UST_TYPE_I8 5
#define UST_TYPE_I16 6
#define UST_TYPE_I32 7
#define UST_TYPE_I64 8
#define UST_TYPE_F32 9
#define UST_TYPE_F64 10
#define UST_TYPE_BOOL 11
#define UST_TYPE_POINTER 12
/* Signed nanoseconds: since 1970, and of a length of time. */
#define UST_TYPE_TIME 14
#define UST_TYPE_DURATION 15
#define UST_TYPE_CHAR_ 32
#define UST_TYPE_STRING 34
/* Added to one of the first eleven, it makes a list of those. */
#define UST_TYPE_ARRAY 128
#define UST_TYPE_BYTES (UST_TYPE_ARRAY + UST_TYPE_U8)

/* A span with its own begin and end. Assignment moves it: only one of the copies may be used
 * afterwards. One thread at a time may use it. Its members are private. */
struct ust_span {
    uint64_t state;
    uint64_t reserved[11];
} __attribute__((__aligned__(8)));

/* Initializes one that records nothing. Zeroed memory does too. */
#define UST_NO_SPAN {0, {0}}

/* Without the PLT a call is shorter, and is not bound lazily on a signal handler's small stack. */
#if __has_attribute(__noplt__)
#define UST_EXPORTED_ __attribute__((__visibility__("default"), __nothrow__, __noplt__))
#else
#define UST_EXPORTED_ __attribute__((__visibility__("default"), __nothrow__))
#endif

/* Declares a function of libust. With -DUST_OFF, it defines one that has the given body. */
#ifdef UST_OFF
#define UST_FUNCTION_(declaration, ...)                                                            \
    __attribute__((__gnu_inline__, __always_inline__)) extern __inline__ declaration               \
    {                                                                                              \
        __VA_ARGS__;                                                                               \
    }
#else
#define UST_FUNCTION_(declaration, ...) UST_EXPORTED_ declaration;
#endif

#endif
