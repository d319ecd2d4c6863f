//! A program with 100 markers that hits none before its end. `idle-bare` is the same without them.

macro_rules! markers {
    ($value:ident, [$($channel:tt)*] $events:tt) => { $(markers!($value, $channel $events);)* };
    ($value:ident, $channel:tt [$($event:tt)*]) => {
        $(ust::trace_mark!($channel, $event, value = $value);)*
    };
}

fn main() {
    let requests = workload::fork_on_request();
    markers!(requests, [c0 c1 c2 c3 c4 c5 c6 c7 c8 c9] [e0 e1 e2 e3 e4 e5 e6 e7 e8 e9]);
}
