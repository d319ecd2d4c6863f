/* The code and the assembly of a marker site.
 *
 * The assembly adds the site's description to a section, so the site is listed before it runs.
 * Section attributes cannot do that: g++ ignores them in templates, and refuses to mix inline and
 * ordinary functions. `ust_abi::catalog` defines the description.
 */
#ifndef UST_INTERNAL_SITE_H
#define UST_INTERNAL_SITE_H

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

/* A description's flags: its form, and that its fields follow from its format. */
#define UST_INSTANT_ "4"
#define UST_SPAN_ "5"

#define UST_QUOTE_(text) #text
#define UST_TEXT_(macro) UST_QUOTE_(macro)
#define UST_FIRST_(first, ...) first

/* This is basic assembly, in which `%` means nothing, so the format goes in as it is written.
 * Inlining and templates repeat it, and the first copy serves them all. `__inline__` keeps its many
 * lines from counting against the function's inlining. */
#define UST_DESCRIBE_(label, flags, channel, event, format)                                        \
    __asm__ __inline__(".ifndef " label "\n"                                                       \
                       ".pushsection .probes, \"aw\", %progbits\n"                                 \
                       ".balign 8\n" label ": .zero 48\n"                                          \
                       ".popsection\n"                                                             \
                       ".pushsection ust_c_sites, \"aR\", %progbits\n"                             \
                       ".balign 4\n"                                                               \
                       ".4byte " label " - .\n"                                                    \
                       "21: .4byte 22f - 21b, " UST_TEXT_(__LINE__) "\n"                           \
                       ".byte " flags ", 0, 0, 0\n"                                                \
                       ".asciz \"" channel "/" event "\"\n"                                        \
                       ".asciz " UST_TEXT_(__FILE__) "\n"                                          \
                       ".ascii " UST_TEXT_(format) "\n"                                            \
                       ".byte 0\n"                                                                 \
                       ".balign 4, 0\n"                                                            \
                       "22: .popsection\n"                                                         \
                       ".endif")

/* A SystemTap SDT probe, whose arguments are the first 12 words.
 *
 * The note must go if the linker drops the code, or it would hold a wrong address. The flag `o` ties
 * it to the code, and `?` puts it in an inline function's group. gold ignores `o`, and refuses a
 * note about code that it has dropped. But it keeps whatever a `.gcc_except_table` section refers
 * to, while other linkers drop that section as unused. */
#define UST_USDT_(label, channel, event)                                                           \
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
          "m"(ust_words_))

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

/* Named only in dead code, for the compiler to check the format. Nothing defines it. A mismatch is
 * an error whatever the flags, since it would crash the program only once it is traced. */
__attribute__((__format__(__printf__, 1, 2))) void ust_check_format_(const char *format, ...);

/* Link-time optimization joins files, whose labels must then differ. */
#ifdef __FILE_NAME__
#define UST_LABEL_(name) "\".Lust." __FILE_NAME__ "." name "\""
#else
#define UST_LABEL_(name) ".Lust." name
#endif

/* `record` is called with the site, its words, their count and an address in its code. */
#define UST_SITE_(flags, channel, event, counter, record, ...)                                     \
    UST_SITE_AT_(UST_LABEL_(channel "." event "." UST_TEXT_(__LINE__) "." UST_TEXT_(counter)),     \
                 flags, channel, event, record, __VA_ARGS__)

#define UST_SITE_AT_(label, flags, channel, event, record, ...)                                    \
    do {                                                                                           \
        const struct ust_site *ust_site_;                                                          \
        UST_DESCRIBE_(label, flags, channel, event, UST_FIRST_(__VA_ARGS__, ~));                   \
        __asm__ __volatile__(UST_ADDRESS_OF_(label) : "=r"(ust_site_));                            \
        if (__builtin_expect(UST_WANTED_(ust_site_) != 0, 0)) {                                    \
            UST_PACK_("" __VA_ARGS__) __extension__({                                              \
                uintptr_t ust_ip_;                                                                 \
                __asm__ __volatile__("28:\n" UST_ADDRESS_OF_("28b") : "=r"(ust_ip_));              \
                UST_USDT_(label, channel, event);                                                  \
                record(ust_site_, ust_words_, ust_count_, ust_ip_);                                \
            });                                                                                    \
        }                                                                                          \
        if (0) {                                                                                   \
            _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wformat\"")            \
            ust_check_format_("" __VA_ARGS__);                                                     \
            _Pragma("GCC diagnostic pop")                                                          \
        }                                                                                          \
    } while (0)

UST_UNINSTRUMENTED_ static __inline__ void ust_leave_scope_(struct ust_span *span)
{
    if (__builtin_expect(span->is_open != 0, 0)) {
        ust_end_span(span);
    }
}

#define UST_BEGIN_SPAN_(...) ust_begin_span(__VA_ARGS__, ust_this_span_)
#define UST_SPAN_SITE_(channel, event, counter, ...)                                               \
    UST_SPAN_SITE_AT_(channel, event, counter, __VA_ARGS__)

#define UST_SPAN_SITE_AT_(channel, event, counter, ...)                                            \
    struct ust_span ust_span_##counter __attribute__((__cleanup__(ust_leave_scope_)));             \
    do {                                                                                           \
        struct ust_span *const ust_this_span_ = &ust_span_##counter;                               \
        ust_this_span_->is_open = 0;                                                               \
        UST_SITE_(UST_SPAN_, channel, event, counter, UST_BEGIN_SPAN_, __VA_ARGS__);               \
    } while (0)

#endif
