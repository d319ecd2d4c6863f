//! `stalls CASE` prints "ready", waits for a line or the end of its input, and serves 120 requests.
//! Those with `key=7` meet the case's stall. `tests/tests/explaining/corpus.rs` has the truth.

#![forbid(unsafe_code)]

mod tasks;
mod threads;
mod work;

use tracing_subscriber::layer::{Identity, SubscriberExt};

fn main() {
    let case = std::env::args().nth(1).expect("the name of a case");
    // A `Registry` with no layer never lets go of a parent span.
    ust_tracing::init(tracing_subscriber::registry().with(Identity::new()));
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    match case.strip_prefix("tokio-") {
        Some(case) => tasks::run(case),
        None => threads::run(&case),
    }
    println!("done");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
