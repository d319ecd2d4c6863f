/* What libust exports. Programs reach it only through the macros of <ust/marker.h>, but they are
 * compiled against it, so nothing here ever changes. */
#ifndef UST_INTERNAL_LIBRARY_H
#define UST_INTERNAL_LIBRARY_H

#include "../types.h"

#define UST_UNINSTRUMENTED_ __attribute__((__no_instrument_function__))

#ifdef __cplusplus
extern "C" {
#endif

/* The 48 bytes that a site's assembly defines, as zeros. */
struct ust_site {
    uint32_t closed;
    /* From here to the site's gate, which is `closed` until the site is registered. */
    intptr_t distance;
    unsigned char reserved[40 - 2 * sizeof(intptr_t)];
    /* Raised by a debugger that wants the site's USDT probe. */
    uint16_t semaphore;
    uint16_t spare[3];
};

/* The span of a block. */
struct ust_scope {
    uint64_t is_open;
    uint64_t reserved[7];
} __attribute__((__aligned__(8)));

UST_EXPORTED_ void ust_register_sites(const char *start, const char *stop);
UST_EXPORTED_ void ust_unregister_sites(const char *start);

/* `words` are as `words.h` or `fields.h` says. `ip` is in the site's code. */
UST_EXPORTED_ void ust_mark(const struct ust_site *site, const uint64_t *words, size_t count,
                            uintptr_t ip);
UST_EXPORTED_ void ust_begin_span(const struct ust_site *site, const uint64_t *words, size_t count,
                                  uintptr_t ip, struct ust_scope *scope);
UST_EXPORTED_ void ust_end_span(struct ust_scope *scope);
UST_EXPORTED_ void ust_begin_detached_span(const struct ust_site *site, const uint64_t *words,
                                           size_t count, uintptr_t ip, struct ust_span *span);
UST_EXPORTED_ void ust_add_fields(const struct ust_site *site, const uint64_t *words, size_t count,
                                  const struct ust_span *span);

/* The linker bounds the sites of each executable or library that has any. */
extern const char __start_ust_c_sites[] __attribute__((__weak__, __visibility__("hidden")));
extern const char __stop_ust_c_sites[] __attribute__((__weak__, __visibility__("hidden")));

#ifdef __cplusplus
}
#endif

/* Each file has this pair, and the library counts. 101 is the first priority open to programs. */
__attribute__((__constructor__(101))) UST_UNINSTRUMENTED_ static void ust_load_(void)
{
    ust_register_sites(__start_ust_c_sites, __stop_ust_c_sites);
}

__attribute__((__destructor__(101))) UST_UNINSTRUMENTED_ static void ust_unload_(void)
{
    ust_unregister_sites(__start_ust_c_sites);
}

#endif
