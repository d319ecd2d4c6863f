/* The entry points that stable Rust cannot define: a thread-local, and variadic functions. */
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

/* Rust's version script hides each symbol that Rust did not define, unless that has a version of its
 * own. The empty one is the library's base version, which is the same as none. */
#define EXPORT(own, public) __asm__(".symver " #own ", " #public "@@")

/* ---- Read-side sections. `grace.rs` has the protocol. ---- */

#define DEPTH_MASK ((1UL << (sizeof(long) * 4)) - 1)

extern unsigned long lttng_ust_urcu_gp;
unsigned long *ust_lttng_claim_counter(void);

__thread unsigned long *ust_lttng_counter;
EXPORT(ust_lttng_counter, lttng_ust_urcu_reader);

void ust_lttng_register(void)
{
    if (!ust_lttng_counter) {
        ust_lttng_counter = ust_lttng_claim_counter();
    }
}
EXPORT(ust_lttng_register, lttng_ust_urcu_register);
EXPORT(ust_lttng_register, lttng_ust_urcu_register_thread);
EXPORT(ust_lttng_register, lttng_ust_init_thread);

static inline unsigned long *own_counter(void)
{
    if (__builtin_expect(!ust_lttng_counter, 0)) {
        ust_lttng_counter = ust_lttng_claim_counter();
    }
    return ust_lttng_counter;
}

/* The writer's membarrier stands in for a fence after the store. */
void ust_lttng_read_lock(void)
{
    unsigned long *const counter = own_counter();
    const unsigned long old = __atomic_load_n(counter, __ATOMIC_RELAXED);
    const unsigned long outermost = __atomic_load_n(&lttng_ust_urcu_gp, __ATOMIC_RELAXED);

    __atomic_store_n(counter, old & DEPTH_MASK ? old + 1 : outermost, __ATOMIC_RELAXED);
}
EXPORT(ust_lttng_read_lock, lttng_ust_tp_rcu_read_lock);
EXPORT(ust_lttng_read_lock, lttng_ust_urcu_read_lock);

void ust_lttng_read_unlock(void)
{
    unsigned long *const counter = own_counter();

    /* Release, with the load in `grace::wait`. */
    __atomic_store_n(counter, __atomic_load_n(counter, __ATOMIC_RELAXED) - 1, __ATOMIC_RELEASE);
}
EXPORT(ust_lttng_read_unlock, lttng_ust_tp_rcu_read_unlock);
EXPORT(ust_lttng_read_unlock, lttng_ust_urcu_read_unlock);

int ust_lttng_read_ongoing(void)
{
    return (__atomic_load_n(own_counter(), __ATOMIC_RELAXED) & DEPTH_MASK) != 0;
}
EXPORT(ust_lttng_read_ongoing, lttng_ust_urcu_read_ongoing);

/* ---- tracef and tracelog. `logging.rs` has the rest. ---- */

struct message {
    const char *file;
    int line;
    const char *function;
    const char *format;
    void *ip;
    va_list arguments;
};

/* `marker` is a log level, or TRACEF. */
#define TRACEF 15
void ust_lttng_log(unsigned marker, struct message *message);

int ust_lttng_format(char *out, size_t room, struct message *message)
{
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): the entry point has started it. */
    return vsnprintf(out, room, message->format, message->arguments);
}

#define LOG(marker, file, line, function, start)                                                   \
    struct message message = {file, line, function, .format = format};                             \
    message.ip = __builtin_return_address(0);                                                      \
    start;                                                                                         \
    ust_lttng_log(marker, &message);                                                               \
    va_end(message.arguments)

void ust_lttng_tracef(const char *format, ...)
{
    LOG(TRACEF, NULL, 0, NULL, va_start(message.arguments, format));
}
EXPORT(ust_lttng_tracef, lttng_ust__tracef);

void ust_lttng_vtracef(const char *format, va_list arguments)
{
    LOG(TRACEF, NULL, 0, NULL, va_copy(message.arguments, arguments));
}
EXPORT(ust_lttng_vtracef, lttng_ust__vtracef);

#define TRACELOG(level, name)                                                                      \
    void ust_lttng_log_##name(const char *file, int line, const char *function,                    \
                              const char *format, ...)                                             \
    {                                                                                              \
        LOG(level, file, line, function, va_start(message.arguments, format));                     \
    }                                                                                              \
    void ust_lttng_vlog_##name(const char *file, int line, const char *function,                   \
                               const char *format, va_list arguments)                              \
    {                                                                                              \
        LOG(level, file, line, function, va_copy(message.arguments, arguments));                   \
    }                                                                                              \
    EXPORT(ust_lttng_log_##name, lttng_ust__tracelog_LTTNG_UST_TRACEPOINT_LOGLEVEL_##name);        \
    EXPORT(ust_lttng_vlog_##name, lttng_ust__vtracelog_LTTNG_UST_TRACEPOINT_LOGLEVEL_##name)

TRACELOG(0, EMERG);
TRACELOG(1, ALERT);
TRACELOG(2, CRIT);
TRACELOG(3, ERR);
TRACELOG(4, WARNING);
TRACELOG(5, NOTICE);
TRACELOG(6, INFO);
TRACELOG(7, DEBUG_SYSTEM);
TRACELOG(8, DEBUG_PROGRAM);
TRACELOG(9, DEBUG_PROCESS);
TRACELOG(10, DEBUG_MODULE);
TRACELOG(11, DEBUG_UNIT);
TRACELOG(12, DEBUG_FUNCTION);
TRACELOG(13, DEBUG_LINE);
TRACELOG(14, DEBUG);
