/* The code and the assembly of a marker site.
 *
 * The assembly adds the site's description to a section, so the site is listed before it runs.
 * Section attributes cannot do that: g++ ignores them in templates, and refuses to mix inline and
 * ordinary functions. `ust_abi::catalog` defines the description.
 */
#ifndef UST_INTERNAL_SITE_H
#define UST_INTERNAL_SITE_H

#include "fields.h"
#include "library.h"
#include "words.h"

#if defined(__x86_64__) && defined(__LP64__)
#define UST_POINTER_ ".8byte "
#define UST_ADDRESS_OF_(label) "leaq " label "(%%rip), %0"
#define UST_USDT_PLACE_ "\\at(%[words])"
#elif defined(__i386__)
#define UST_POINTER_ ".4byte "
#define UST_ADDRESS_OF_(label) "call 29f\n29: popl %0\naddl $(" label " - 29b), %0"
#define UST_USDT_PLACE_ "\\at(%[words])"
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define UST_POINTER_ ".8byte "
#define UST_ADDRESS_OF_(label) "adrp %0, " label "\nadd %0, %0, :lo12:" label
#define UST_USDT_PLACE_ "[%[words], \\at]"
#else
#error "ust supports x86-64, x86 and little-endian AArch64"
#endif

/* A description's flags, but for the one that says that its fields follow from its format. Bit 8 is
 * stored in a byte of its own. */
#define UST_INSTANT_ "0"
#define UST_SCOPED_SPAN_ "1"
#define UST_DETACHED_SPAN_ "65"
#define UST_QUERY_ "2"
#define UST_LATE_ "3"
#define UST_STATE_ "256"

#define UST_QUOTE_(text) #text
#define UST_TEXT_(macro) UST_QUOTE_(macro)
#define UST_FIRST_(first, ...) first

/* Inlining and templates repeat it, and the first copy serves them all. `at` is how the assembly
 * spells `%`. `fields` is their count and kinds, and `texts` are the format and their names. */
#define UST_DESCRIPTION_(at, label, flags, level, channel, event, fields, texts)                   \
    ".ifndef " label "\n"                                                                          \
    ".pushsection .probes, \"aw\", " at "progbits\n"                                               \
    ".balign 8\n" label ": .zero 48\n"                                                             \
    ".popsection\n"                                                                                \
    ".pushsection ust_c_sites, \"aR\", " at "progbits\n"                                           \
    ".balign 4\n"                                                                                  \
    ".4byte " label " - .\n"                                                                       \
    "21: .4byte 22f - 21b, " UST_TEXT_(__LINE__) "\n"                                              \
    ".byte (" flags ") & 255, " UST_TEXT_(level) ", (" flags ") >> 8\n" fields                     \
    ".asciz \"" channel "/" event "\"\n"                                                           \
    ".asciz " UST_TEXT_(__FILE__) "\n" texts                                                       \
    ".balign 4, 0\n"                                                                               \
    "22: .popsection\n"                                                                            \
    ".endif"

/* This is basic assembly, in which `%` means nothing, so the format goes in as it is written.
 * `__inline__` keeps its many lines from counting against the function's inlining. */
#define UST_DESCRIBE_FORMAT_(label, flags, level, channel, event, format)                          \
    __asm__ __inline__(UST_DESCRIPTION_("%", label, flags " + 4", level, channel, event,           \
                                        ".byte 0\n", ".ascii " UST_TEXT_(format) "\n.byte 0\n"))

/* The kinds of a site's fields, as operands. Each instance of a template may have other kinds, so
 * they are also part of the site's label. */
#define UST_KIND_OPERANDS_()                                                                       \
    [k0] "n"(ust_k0_), [k1] "n"(ust_k1_), [k2] "n"(ust_k2_), [k3] "n"(ust_k3_),                    \
        [k4] "n"(ust_k4_), [k5] "n"(ust_k5_), [k6] "n"(ust_k6_), [k7] "n"(ust_k7_)
#define UST_KINDS_LABEL_ ".%c[k0].%c[k1].%c[k2].%c[k3].%c[k4].%c[k5].%c[k6].%c[k7]"
#define UST_NO_OPERANDS_() [k0] "n"(0)

#define UST_DESCRIBE_FIELDS_(label, flags, level, channel, event, count, names)                    \
    __asm__ __volatile__ __inline__(                                                               \
        UST_DESCRIPTION_("%%", label, flags, level, channel, event,                                \
                         ".byte " UST_TEXT_(count) "\n"                                            \
                         ".irp three, %c[k0], %c[k1], %c[k2], %c[k3], %c[k4], %c[k5], %c[k6], "    \
                         "%c[k7]\n"                                                                \
                         ".irp shift, 0, 8, 16\n"                                                  \
                         ".if \\three >> \\shift\n.byte (\\three >> \\shift) & 255\n.endif\n"      \
                         ".endr\n"                                                                 \
                         ".endr\n",                                                                \
                         ".byte 0\n" names)                                                        \
        :                                                                                          \
        : UST_KIND_OPERANDS_())

/* A SystemTap SDT probe, whose arguments are the first 12 words.
 *
 * The note must go if the linker drops the code, or it would hold a wrong address. The flag `o` ties
 * it to the code, and `?` puts it in an inline function's group. gold ignores `o`, and refuses a
 * note about code that it has dropped. But it keeps whatever a `.gcc_except_table` section refers
 * to, while other linkers drop that section as unused. */
#define UST_USDT_(label, operands, channel, event)                                                 \
    __asm__ __volatile__ __inline__(                                                               \
        ".Lust_probe_%=:\n"                                                                        \
        "20: nop\n"                                                                                \
        ".pushsection .gcc_except_table.ust, \"a?\", %%progbits\n"                                 \
        ".balign 4\n"                                                                              \
        ".4byte 20b - .\n"                                                                         \
        ".popsection\n"                                                                            \
        ".pushsection .note.stapsdt, \"o?\", %%note, .Lust_probe_%=\n"                             \
        ".balign 4\n"                                                                              \
        ".4byte 8, 22f - 21f, 3\n"                                                                 \
        ".asciz \"stapsdt\"\n"                                                                     \
        "21: " UST_POINTER_ "20b, _.stapsdt.base, " label " + 40\n"                                \
        ".asciz \"" channel "\", \"" event "\"\n"                                                  \
        ".irp at, 0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88\n"                                  \
        ".if \\at < 8 * %c[count]\n"                                                               \
        ".if \\at\n.ascii \" \"\n.endif\n"                                                         \
        ".if (%c[signs] >> (\\at / 8)) & 1\n.ascii \"-\"\n.endif\n"                                \
        ".ascii \"8@" UST_USDT_PLACE_ "\"\n"                                                       \
        ".endif\n"                                                                                 \
        ".endr\n"                                                                                  \
        ".byte 0\n"                                                                                \
        "22: .balign 4\n"                                                                          \
        ".popsection\n"                                                                            \
        ".ifndef _.stapsdt.base\n"                                                                 \
        ".pushsection .stapsdt.base, \"aGR\", %%progbits, .stapsdt.base, comdat\n"                 \
        ".weak _.stapsdt.base\n"                                                                   \
        ".hidden _.stapsdt.base\n"                                                                 \
        "_.stapsdt.base: .space 1\n"                                                               \
        ".popsection\n"                                                                            \
        ".endif"                                                                                   \
        :                                                                                          \
        : [words] "r"(&ust_words_[0]), [count] "n"(ust_count_), [signs] "n"(ust_signs_),           \
          "m"(ust_words_), operands())

#ifdef __cplusplus
#define UST_REINTERPRET_(type, value) reinterpret_cast<type>(value)
#define UST_CONVERT_(type, value) static_cast<type>(value)
#else
#define UST_REINTERPRET_(type, value) ((type)(value))
#define UST_CONVERT_(type, value) ((type)(value))
#endif

/* The site's gate and semaphore together: 0 if it is off. It is no function, since C forbids an
 * inline function with external linkage to call a static one. */
#define UST_WANTED_(site)                                                                          \
    (__atomic_load_n(                                                                              \
         UST_REINTERPRET_(const uint32_t *,                                                        \
                          UST_REINTERPRET_(uintptr_t, site) +                                      \
                              UST_CONVERT_(uintptr_t,                                              \
                                           __atomic_load_n(&(site)->distance, __ATOMIC_RELAXED))), \
         __ATOMIC_RELAXED) |                                                                       \
     __atomic_load_n(&(site)->semaphore, __ATOMIC_RELAXED))

/* Link-time optimization joins files, whose labels must then differ. */
#ifdef __FILE_NAME__
#define UST_LABEL_(name) "\".Lust." __FILE_NAME__ "." name "\""
#else
#define UST_LABEL_(name) ".Lust." name
#endif

#define UST_PLACE_(channel, event, counter)                                                        \
    channel "." event "." UST_TEXT_(__LINE__) "." UST_TEXT_(counter)

/* A C++20 constexpr function may hold assembly that its constant evaluation does not reach. */
#if defined(__cplusplus) && __cplusplus > 201703L
extern "C++" constexpr bool ust_is_running_()
{
    return !__builtin_is_constant_evaluated();
}
#define UST_IS_RUNNING_ ::ust_is_running_()
#define UST_CONSTEXPR_ constexpr
#else
#define UST_IS_RUNNING_ 1
#define UST_CONSTEXPR_
#endif

/* Tests the gate. If it is open, the rest of the arguments pack the words, and `record` is called
 * with the site, its words, their count and an address in its code. */
#define UST_HIT_(label, operands, channel, event, record, ...)                                     \
    const struct ust_site *ust_site_;                                                              \
    __asm__ __volatile__(UST_ADDRESS_OF_(label) : "=r"(ust_site_) : operands());                   \
    if (__builtin_expect(UST_WANTED_(ust_site_) != 0, 0)) {                                        \
        __VA_ARGS__ __extension__({                                                                \
            uintptr_t ust_ip_;                                                                     \
            __asm__ __volatile__("28:\n" UST_ADDRESS_OF_("28b") : "=r"(ust_ip_));                  \
            UST_USDT_(label, operands, channel, event);                                            \
            record(ust_site_, ust_words_, ust_word_count_, ust_ip_);                               \
        });                                                                                        \
    }

/* The two kinds of site. The arguments after `record` are a format with its own, or fields. */
#define UST_FORMAT_SITE_(flags, level, channel, event, record, ...)                                \
    UST_FORMAT_SITE_AT_(UST_LABEL_(UST_PLACE_(channel, event, __COUNTER__)), flags, level,         \
                        channel, event, record, __VA_ARGS__)

#define UST_FORMAT_SITE_AT_(label, flags, level, channel, event, record, ...)                      \
    do {                                                                                           \
        if (UST_IS_RUNNING_) {                                                                     \
            UST_CHECK_LEVEL_(level)                                                                \
            UST_DESCRIBE_FORMAT_(label, flags, level, channel, event, UST_FIRST_(__VA_ARGS__, ~)); \
            UST_HIT_(label, UST_NO_OPERANDS_, channel, event, record, UST_PACK_("" __VA_ARGS__))   \
        }                                                                                          \
        UST_CHECK_FORMAT_(__VA_ARGS__)                                                             \
    } while (0)

#define UST_FIELDS_SITE_(flags, level, channel, event, record, ...)                                \
    UST_FIELDS_SITE_AT_(UST_LABEL_(UST_PLACE_(channel, event, __COUNTER__) UST_KINDS_LABEL_),      \
                        flags, level, channel, event, record, __VA_ARGS__)

#define UST_FIELDS_SITE_AT_(label, flags, level, channel, event, record, ...)                      \
    do {                                                                                           \
        if (UST_IS_RUNNING_) {                                                                     \
            UST_FIND_KINDS_(__VA_ARGS__)                                                           \
            UST_CHECK_LEVEL_(level)                                                                \
            UST_DESCRIBE_FIELDS_(label, flags, level, channel, event, UST_COUNT_(~, __VA_ARGS__),  \
                                 UST_NAMES_(__VA_ARGS__));                                         \
            UST_HIT_(label, UST_KIND_OPERANDS_, channel, event, record,                            \
                     UST_PACK_FIELDS_(__VA_ARGS__))                                                \
        }                                                                                          \
    } while (0)

#define UST_ENABLED_(level, channel, event)                                                        \
    UST_ENABLED_AT_(UST_LABEL_(UST_PLACE_(channel, event, __COUNTER__)), level, channel, event)

#define UST_ENABLED_AT_(label, level, channel, event)                                              \
    (UST_IS_RUNNING_ && __builtin_expect(__extension__({                                           \
         const struct ust_site *ust_query_;                                                        \
         UST_DESCRIBE_FORMAT_(label, UST_QUERY_, level, channel, event, "");                       \
         __asm__ __volatile__(UST_ADDRESS_OF_(label) : "=r"(ust_query_));                          \
         UST_WANTED_(ust_query_) != 0;                                                             \
     }), 0))

/* Late fields go where their span went, so their site has no gate to test. */
#define UST_RECORD_(span, ...)                                                                     \
    UST_RECORD_AT_(UST_LABEL_(UST_PLACE_("ust", "record", __COUNTER__) UST_KINDS_LABEL_), span,    \
                   __VA_ARGS__)

#define UST_RECORD_AT_(label, span, ...)                                                           \
    do {                                                                                           \
        const struct ust_span *const ust_to_ = (span);                                             \
        if (__builtin_expect(ust_to_->state % 2 != 0, 0)) {                                        \
            const struct ust_site *ust_site_;                                                      \
            UST_FIND_KINDS_(__VA_ARGS__)                                                           \
            UST_DESCRIBE_FIELDS_(label, UST_LATE_, 0, "ust", "record", UST_COUNT_(~, __VA_ARGS__), \
                                 UST_NAMES_(__VA_ARGS__));                                         \
            __asm__ __volatile__(UST_ADDRESS_OF_(label) : "=r"(ust_site_) : UST_KIND_OPERANDS_()); \
            {                                                                                      \
                UST_PACK_FIELDS_(__VA_ARGS__)                                                      \
                ust_add_fields(ust_site_, ust_words_, ust_word_count_, ust_to_);                   \
            }                                                                                      \
        }                                                                                          \
    } while (0)

UST_UNINSTRUMENTED_ UST_CONSTEXPR_ static __inline__ void ust_leave_scope_(struct ust_scope *scope)
{
    if (__builtin_expect(scope->is_open != 0, 0)) {
        ust_end_span(scope);
    }
}

/* `site` is one of the two kinds. */
#define UST_SCOPE_(site, ...) UST_SCOPE_AT_(__COUNTER__, site, __VA_ARGS__)
#define UST_SCOPE_AT_(counter, ...) UST_SCOPE_NAMED_(counter, __VA_ARGS__)
#define UST_BEGIN_SCOPE_(...) ust_begin_span(__VA_ARGS__, ust_this_scope_)
#define UST_SCOPE_NAMED_(counter, site, level, channel, event, ...)                                \
    struct ust_scope ust_scope_##counter __attribute__((__cleanup__(ust_leave_scope_)));           \
    do {                                                                                           \
        struct ust_scope *const ust_this_scope_ = &ust_scope_##counter;                            \
        ust_this_scope_->is_open = 0;                                                              \
        site(UST_SCOPED_SPAN_, level, channel, event, UST_BEGIN_SCOPE_, __VA_ARGS__);              \
    } while (0)

#define UST_BEGIN_DETACHED_(...) ust_begin_detached_span(__VA_ARGS__, &ust_new_span_)
#define UST_DETACHED_(site, level, channel, event, ...)                                            \
    __extension__({                                                                                \
        struct ust_span ust_new_span_ = UST_NO_SPAN;                                               \
        site(UST_DETACHED_SPAN_, level, channel, event, UST_BEGIN_DETACHED_, __VA_ARGS__);         \
        ust_new_span_;                                                                             \
    })

#endif
