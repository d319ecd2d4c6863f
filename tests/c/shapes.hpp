// Markers in code that each file which includes this compiles again.
#pragma once

#include <algorithm>
#include <functional>

#include <ust/marker.h>

inline void in_inline(int file)
{
    trace_mark(cpp, in_inline, "file %d", file);
}

template <typename T> void in_template(T value)
{
    trace_span(cpp, in_template, "bytes %zu most %d", sizeof value, std::max<int, std::less<int>>(1, 2, {}));
}

template <typename... Values> void in_pack(Values... values)
{
    trace_mark(cpp, in_pack, "a %d b %s", values...);
}

void from_other_file();
