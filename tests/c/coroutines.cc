// Three coroutines take turns on one thread, and a fourth span ends on another thread.
#include <coroutine>
#include <thread>
#include <ust/marker.h>
#include <vector>

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
};

static Task serve(int id)
{
    ust_span_guard span(trace_span_begin(co, request, "id %d", id));
    span.enter();
    trace_span(co, step, "id %d", id);
    span.exit();
    co_await std::suspend_always();
    span.enter();
    trace_mark(co, resumed, "id %d", id);
}

int main()
{
    const std::vector<Task> tasks{serve(1), serve(2), serve(3)};
    ust_span write = trace_span_begin(io, write, "id %d", 4);

    trace_mark(co, idle, "id %d", 0);
    for (const int next : {1, 0, 2}) {
        tasks[next].handle.resume();
    }
    std::thread([&write] {
        trace_span_record(&write, UST_FIELD(error, 5));
        ust_span_end(&write);
    }).join();
    ust_span_end(&write);
    trace_mark(co, idle, "id %d", 0);

    // A request ends within its child's callback.
    trace_span(co, around, "id %d", 5);
    ust_span_guard first(trace_span_begin(co, first, "id %d", 6));
    first.enter();
    ust_span_guard second(trace_span_begin(co, second, "id %d", 7));
    second.enter();
    first.end();
    {
        trace_span(co, within, "id %d", 8);
    }
    second.end();
    trace_span(co, after, "id %d", 9);
}
