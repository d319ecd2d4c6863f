//! What the writer writes, our reader and babeltrace2 read.

mod fixture;

use std::path::Path;
use std::sync::Arc;

use fixture::{babeltrace, count_drops, create, header, origin, write};
use ust_ctf::*;
use uuid::Uuid;

fn numbers(dir: &Path) -> (Vec<u64>, Reader) {
    let (mut reader, mut numbers) = (Reader::open(&[dir]).unwrap(), Vec::new());
    while let Some(event) = reader.next_event() {
        assert_eq!(event.value("n"), Some(Value::Unsigned(event.ts)));
        numbers.push(event.ts);
    }
    (numbers, reader)
}

fn stream_files(dir: &Path) -> usize {
    let names = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().contains("stream_")).count()
}

#[test]
fn a_slow_stream_is_readable_after_each_publication_and_stays_one_file() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    for round in 0..5 {
        write(&writer, 1, round * 10..round * 10 + 10);
        writer.publish().unwrap();
        assert!(numbers(dir.path()).0.into_iter().eq(0..round * 10 + 10));
        assert_eq!(babeltrace(dir.path()).0 as u64, round * 10 + 10);
    }
    writer.finish().unwrap();
    assert_eq!(stream_files(dir.path()), 1);
}

#[test]
fn babeltrace_counts_drops_before_between_after_and_without_events() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    count_drops(&writer, 3, 1000, 0..5);
    count_drops(&writer, 1, 3, 0..10);
    write(&writer, 1, 10..20);
    count_drops(&writer, 1, 5, 20..1 << 40);
    write(&writer, 1, 1 << 40..(1 << 40) + 1);
    count_drops(&writer, 1, 9, 1 << 41..1 << 41);
    write(&writer, 2, 1 << 42..(1 << 42) + 1);
    count_drops(&writer, 2, 100, 1 << 42..1 << 43);
    writer.finish().unwrap();
    assert_eq!(babeltrace(dir.path()), (12, 1109));
}

#[test]
fn babeltrace_reads_a_trace_whose_drops_are_past_counting() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    write(&writer, 1, 10..20);
    count_drops(&writer, 2, u64::MAX, 0..5);
    count_drops(&writer, 3, u64::MAX, 1 << 40..1 << 41);
    writer.finish().unwrap();
    assert_eq!(babeltrace(dir.path()), (10, u64::MAX - 1));
}

#[test]
fn sources_that_follow_each_other_share_a_stream() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    for source in 0..100 {
        write(&writer, source, source..source + 1);
        writer.close(Source(source));
    }
    writer.finish().unwrap();
    assert_eq!((stream_files(dir.path()), babeltrace(dir.path()).0), (1, 100));
}

#[test]
fn a_resumed_trace_keeps_unpublished_packets_and_knows_where_it_was() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    write(&writer, 1, 0..10);
    writer.publish().unwrap();
    write(&writer, 1, 10..20);
    count_drops(&writer, 1, 4, 0..20);
    drop(writer);

    let writer = Writer::resume(dir.path(), &WriterOptions::default()).unwrap();
    assert_eq!(writer.position(Source(1)), 20);
    write(&writer, 1, 20..30);
    count_drops(&writer, 1, 6, 20..30);
    writer.finish().unwrap();
    assert!(numbers(dir.path()).0.into_iter().eq(0..30));
    assert_eq!(babeltrace(dir.path()), (30, 6));
}

#[test]
fn damage_costs_one_packet_and_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    (0..3).for_each(|n| write(&writer, 1, n * 10..n * 10 + 10));
    writer.finish().unwrap();
    let path = dir.path().join("stream_0_0");
    let mut bytes = std::fs::read(&path).unwrap();
    let second = bytes.len() / 3;
    bytes[second] ^= 0xFF;
    std::fs::write(&path, bytes).unwrap();

    let (numbers, reader) = numbers(dir.path());
    assert!(numbers.into_iter().eq((0..10).chain(20..30)));
    let [damage] = reader.damage() else { panic!("{:?}", reader.damage()) };
    assert_eq!((&damage.path, damage.offset), (&path, second as u64));
}

#[test]
fn overlapping_snapshots_give_each_event_once() {
    let (dir, recording) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
    for (name, packets) in [("a", [0..10, 10..15]), ("b", [10..20, 20..22])] {
        let (path, header) = (dir.path().join(name), header(recording, true));
        let writer = Writer::create(&path, header, Arc::default(), &Default::default()).unwrap();
        packets.into_iter().for_each(|numbers| write(&writer, 1, numbers));
        writer.finish().unwrap();
    }
    assert!(numbers(dir.path()).0.into_iter().eq(0..22));
}

#[test]
fn batches_are_decoded_on_other_threads_and_merged_after_a_choice() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    // The last packets are longer than a reader holds at a time.
    for numbers in [0..10, 10..50_000, 50_000..100_000] {
        write(&writer, 1, numbers.clone());
        write(&writer, 2, numbers);
    }
    writer.finish().unwrap();
    let reader = Reader::open(&[dir.path()]).unwrap();

    let sum = |batch: Batch| {
        let (mut events, mut sum) = (batch.into_events(), 0);
        while let Some(event) = events.next_event() {
            sum += event.ts;
        }
        assert_eq!(events.take_damage(), None);
        sum
    };
    let batches = reader.runs().flatten().map(Result::unwrap);
    let threads: Vec<_> = batches.map(|batch| std::thread::spawn(move || sum(batch))).collect();
    let total: u64 = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    assert_eq!(total, 2 * (0..100_000).sum::<u64>());

    let is_early = |batch: &Result<Batch, _>| batch.as_ref().unwrap().last_ts() < 50_000;
    let mut merge = Merge::new(reader.runs().map(|run| run.skip_while(is_early)));
    let events = std::iter::from_fn(|| merge.next_event().map(|event| (event.ts, event.pid)));
    assert!(events.eq((50_000..100_000).flat_map(|ts| [(ts, 1), (ts, 2)])));
}

#[test]
fn an_event_that_is_longer_than_a_read_is_whole() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    let fields = vec![Field::new("text", Type::Text)];
    let class = writer.classes().intern(Class { name: "t/t".into(), fields, ..Class::default() });
    let lengths = [3, 1_000_000, 0, 300_000];
    let mut packet = Packet::new(origin(1));
    for length in lengths {
        packet.event(class, 5, 1);
        packet.text(&vec![b'x'; length]);
    }
    writer.append(&mut packet).unwrap();
    writer.finish().unwrap();
    let mut reader = Reader::open(&[dir.path()]).unwrap();
    let bodies = std::iter::from_fn(|| reader.next_event().map(|event| event.body.len() - 1));
    assert!(bodies.eq(lengths));
}
