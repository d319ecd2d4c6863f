use ust::{instrument, trace_mark, trace_span};

struct Pool;

impl Pool {
    #[instrument(skip(self))]
    fn query(&self, table: &str, limit: u32) {
        println!("{table} {limit}");
    }
}

trait Service {
    #[instrument]
    fn call(&self);
}

#[instrument(parent = None)]
fn orphan() {}

#[instrument(err)]
fn fallible() {}

#[instrument(level = "loud")]
fn loud() {}

#[instrument(db, query, name = "other")]
fn named_twice() {}

#[instrument("query")]
fn quoted() {}

#[instrument]
struct NoFunction;

fn main() {
    trace_mark!(target: "db", "connected");
    trace_mark!(db, query, parent: None, rows = 1);
    trace_mark!(db, query, rows: 1);
    trace_mark!(rows = 1, "done");
    trace_mark!(db, query, "done", rows = 1);
    trace_mark!(db, query, message = "a", "b");
    trace_span!(Level::INFO, "query");
}
