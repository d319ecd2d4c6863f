//! The SQLite database that the emitters query.

use std::ops::Range;

use rusqlite::Connection;

const ROWS: u64 = 10_000;

thread_local! {
    static DATABASE: Connection = create().expect("a database fits in memory");
}

fn create() -> rusqlite::Result<Connection> {
    let database = Connection::open_in_memory()?;
    database.execute_batch(&format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, price INTEGER);
         WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {ROWS})
         INSERT INTO items SELECT id, 'item ' || id, id % 97 FROM ids;"
    ))?;
    Ok(database)
}

/// Runs a query for each number, within whatever `around` does.
#[inline]
pub fn query_each(numbers: Range<u64>, around: impl Fn(u64, &mut dyn FnMut())) {
    DATABASE.with(|database| {
        let query = "SELECT sum(price), max(name) FROM items WHERE id BETWEEN ?1 AND ?1 + 3";
        let mut statement = database.prepare_cached(query).expect("the query is valid");
        for number in numbers {
            let id = (number * 7919 % ROWS) as i64;
            around(number, &mut || {
                statement.query_row([id], |row| row.get::<_, i64>(0)).expect("the row is there");
            });
        }
    });
}

pub fn unmarked_queries(numbers: Range<u64>) {
    query_each(numbers, |_, query| query());
}
