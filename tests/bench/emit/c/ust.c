/* The workload's loop, for ust's C header. */

#include <stdint.h>
#include <ust/marker.h>

void emit_pairs(uint64_t first, uint64_t end)
{
    for (uint64_t seq = first; seq < end; seq++) {
        trace_mark(bench, pair, "seq %lu value %lu", seq, ~seq);
    }
}
