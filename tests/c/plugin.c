/* A library with markers, for loader.c to load or a program to link. */
#include "tick.h"

__attribute__((visibility("default"))) void plugin_hit(unsigned seq)
{
    tick(0, seq);
    trace_mark(plugin, toggled, "name %s", "x");
}
