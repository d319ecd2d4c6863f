//! A small program to record: `ustctl record --view -- target/release/examples/hello`.

use std::time::Duration;

use ust::{trace_mark, trace_span};

#[derive(Clone, Copy, ust::Field)]
enum Method {
    Get,
    Post,
}

fn main() {
    trace_mark!(ust, started);
    for (id, method, table) in [(1, Method::Get, "users"), (2, Method::Post, "orders")] {
        let _request = trace_span!(http, request, id, method);
        std::thread::sleep(Duration::from_millis(2));
        trace_mark!(db, query, table, rows = 2 * id, peer = %std::net::Ipv4Addr::LOCALHOST);
    }
    trace_mark!(ust, myevent, "firstarg %d secondarg %s", 42, "bye");
}
