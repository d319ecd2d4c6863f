// The types that only C++ has.
#include <array>
#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <ust/marker.h>
#include <vector>

enum class State : short { Idle = -3 };

template <typename T> void record(const T &value)
{
    trace_fields(cpp, generic, UST_FIELD(value, value));
}

constexpr int twice(int n)
{
    trace_span(cpp, scope, "n %d", n);
    trace_fields(cpp, twice, UST_FIELD(n, n));
    return 2 * n;
}
static_assert(twice(2) == 4);

int main(int argc, char **)
{
    using namespace std::chrono;
    const std::vector<int> numbers{1, -2, 3};

    record(std::string(20, 't') + "emporary");
    record(std::string_view("abcdef").substr(1, 2));
    record(numbers);
    record(std::span(numbers).last(1));
    record(std::array<float, 2>{0.5, 2});
    record(State::Idle);
    record(milliseconds(-3));
    record(duration<double>(1.5));
    trace_fields(cpp, temporary, UST_FIELD(text, std::string(40, 'x')), UST_FIELD(n, std::vector<int>{1, 2}));
    return twice(argc) - 2;
}
