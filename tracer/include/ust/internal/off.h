/* What `site.h` defines, for -DUST_OFF. Arguments are checked, and never evaluated. */
#ifndef UST_INTERNAL_OFF_H
#define UST_INTERNAL_OFF_H

#include "fields.h"

#define UST_FORMAT_SITE_(flags, level, channel, event, record, ...)                                \
    do {                                                                                           \
        UST_CHECK_FORMAT_(__VA_ARGS__)                                                             \
    } while (0)

#define UST_FIELDS_SITE_(flags, level, channel, event, record, ...)                                \
    do {                                                                                           \
        if (0) {                                                                                   \
            UST_FIND_KINDS_(__VA_ARGS__)                                                           \
            UST_PACK_FIELDS_(__VA_ARGS__)(void) ust_words_;                                        \
        }                                                                                          \
    } while (0)

#define UST_ENABLED_(level, channel, event) 0

#define UST_RECORD_(span, ...)                                                                     \
    do {                                                                                           \
        (void)(span);                                                                              \
        UST_FIELDS_SITE_(~, ~, ~, ~, ~, __VA_ARGS__);                                              \
    } while (0)

#define UST_SCOPE_(site, level, channel, event, ...) site(~, ~, ~, ~, ~, __VA_ARGS__)

#define UST_DETACHED_(site, level, channel, event, ...)                                            \
    __extension__({                                                                                \
        const struct ust_span ust_new_span_ = UST_NO_SPAN;                                         \
        site(~, ~, ~, ~, ~, __VA_ARGS__);                                                          \
        ust_new_span_;                                                                             \
    })

#endif
