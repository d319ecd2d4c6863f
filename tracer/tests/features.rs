//! The types of other crates that Cargo features make fields.

use ust::{Value, trace_mark};

#[test]
fn a_uuid_is_its_text_and_bytes_are_bytes() {
    let (sender, seen) = std::sync::mpsc::channel();
    let _probe = ust::connect("features/*", move |event| {
        let id = Value::Str("00000000-0000-0000-0000-0000000000ff");
        sender.send(event.fields().eq([("id", id), ("body", Value::Bytes(b"\0a"))])).unwrap();
    });
    let (id, body) = (uuid::Uuid::from_u128(255), bytes::Bytes::from_static(b"\0a"));
    trace_mark!(features, both, id, body);
    assert_eq!(seen.try_recv(), Ok(true));
}
