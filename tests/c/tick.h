/* The event whose loss, repetition and order the harness checks. */
#ifndef TICK_H
#define TICK_H

#include <ust/marker.h>

/* An inline function with external linkage, which C99 forbids to call a static one. */
__attribute__((always_inline)) inline void tick(unsigned long long thread, unsigned long long seq)
{
    trace_mark(test, tick, "thread %llu seq %llu check %llu", thread, seq, ~(seq ^ thread));
}

#endif
