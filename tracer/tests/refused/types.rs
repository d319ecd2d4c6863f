use ust::trace_mark;

fn main() {
    let kind = std::io::ErrorKind::NotFound;
    trace_mark!(db, query, rows = 1, cause = kind);
    trace_mark!(db, query, "rows %d in %s", "four", "users");
    trace_mark!(db, query, "table %s", 4.0);
}
