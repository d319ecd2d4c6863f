//! Records of the `log` crate, which reach only a subscriber for the whole process.

use std::sync::mpsc;

use tracing_subscriber::prelude::*;
use ust::Value;

#[test]
fn log_records_are_markers_named_by_their_level() {
    tracing_subscriber::registry().with(ust_tracing::layer()).init();
    let (sender, seen) = mpsc::channel();
    let probe = ust::connect("log/debug", move |event| {
        let is_from_db = event.field("log.target") == Some(Value::Str("db"));
        sender.send((format!("{:?}", event.field("message").unwrap()), is_from_db)).unwrap();
    });
    for n in 0..2 {
        log::debug!(target: "db", "row {n}");
        log::warn!("unwanted");
    }
    probe.disconnect();
    assert_eq!(Vec::from_iter(seen), [0, 1].map(|n| (format!("Str(\"row {n}\")"), true)));
}
