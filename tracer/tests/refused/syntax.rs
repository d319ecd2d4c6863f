use ust::trace_mark;

#[derive(ust::Field)]
enum Shape {
    Circle(f32),
}

fn main() {
    trace_mark!(db);
    trace_mark!("db", query);
    trace_mark!(db, query, 1 + 1);
    trace_mark!(db, query, rows = 1, rows = 2);
    trace_mark!(db, query, "rows %d of %d", 1);
    trace_mark!(db, query, "rows %d", 1, 2);
    trace_mark!(db, query, "rows %n", 1);
    trace_mark!(db, query, "table %.*s", 1, "users");
}
