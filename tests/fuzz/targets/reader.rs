//! A stored trace with some of its bytes changed, and perhaps cut short.

#![no_main]

use std::fs;
use std::path::Path;

use ust_ctf::{Reader, Value};

/// Places, and the bytes to put there.
type Changes = Vec<(u16, u8)>;

libfuzzer_sys::fuzz_target!(|input: (Changes, Changes, u16, bool)| {
    let (stream_changes, journal_changes, cut, is_snapshot) = input;
    let (fixture, dir) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/format-1-ctf-1.8"),
        tempfile::tempdir_in("/dev/shm").unwrap(),
    );
    fs::create_dir(dir.path().join("ust")).unwrap();
    let journal = fs::read_to_string(fixture.join("ust/journal.jsonl"))
        .unwrap()
        .replace("\"snapshot\":false", &format!("\"snapshot\":{is_snapshot}"));
    let mut stream = fs::read(fixture.join("stream_0_0")).unwrap().repeat(2);
    stream.truncate(stream.len().saturating_sub(cut.into()).max(1));
    for (name, mut bytes, changes) in [
        ("stream_0_0", stream, stream_changes),
        ("ust/journal.jsonl", journal.into_bytes(), journal_changes),
    ] {
        let len = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[usize::from(at) % len] = byte);
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let Ok(mut reader) = Reader::open(&[dir.path()]) else { return };
    while let Some(event) = reader.next_event() {
        std::hint::black_box((
            event.span_id(),
            event.parent_id(),
            event.truncated().count(),
            event.context().count(),
        ));
        let values = event.values().inspect(|(_, value)| match value {
            Value::Text(text) => _ = text.lossy(),
            Value::List(list) => _ = list.iter().last(),
            _ => {}
        });
        assert_eq!(values.count(), event.class.fields.len());
    }
    reader.totals();
});
