use ust::trace_mark;

fn main() {
    let address = std::net::Ipv4Addr::LOCALHOST;
    trace_mark!(db, query, rows = 1, peer = address);
    trace_mark!(db, query, "rows %d in %s", "four", "users");
    trace_mark!(db, query, "table %s", 4.0);
}
