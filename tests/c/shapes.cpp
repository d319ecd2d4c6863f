// Markers wherever C++ lets a statement stand.
#include "shapes.hpp"

#include <string>

namespace {

struct Global {
    Global() noexcept { trace_mark(cpp, constructed, MARK_NOARGS); }
    ~Global() { trace_mark(cpp, destroyed, MARK_NOARGS); }
} global;

void throw_from_span()
{
    trace_span(cpp, thrown, "text %s", std::string(40, 't').c_str());
    throw 1;
}

}

int main()
{
    in_inline(1);
    in_template('c');
    in_template(1.0);
    in_pack(1, "two");
    from_other_file();
    [] { trace_mark(cpp, twin, "n %d", [] { return 1; }()); trace_mark(cpp, twin, "s %s", "2"); }();
    try {
        throw_from_span();
    } catch (int) {
        trace_mark(cpp, caught, MARK_NOARGS);
    }
}
