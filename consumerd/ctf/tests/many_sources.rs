//! Thousands of sources that are alive together share a few streams, and lose nothing by it.

mod fixture;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fixture::{babeltrace, bounded, count_drops, create, header, origin, size_of};
use ust_ctf::*;
use uuid::Uuid;

/// More than there are streams for whole packets.
const SOURCES: u64 = 600;

/// The events of all sources alternate, so no two packets of one round fit in one stream.
fn alternating(source: u64, n: u64) -> u64 {
    n * 100_000 + source * 5
}

/// Events numbered `numbers`. Each takes 16 units of its source, as a ring's records take many.
fn try_write(
    writer: &Writer,
    source: u64,
    numbers: Range<u64>,
    time: fn(u64, u64) -> u64,
) -> Result<(), Error> {
    let fields = vec![Field::new("n", Type::Scalar(Scalar::U64))];
    let class = writer.classes().intern(Class { name: "t/n".into(), fields, ..Class::default() });
    let mut packet = Packet::new(origin(source));
    for n in numbers.clone() {
        packet.event(class, time(source, n), 1);
        packet.word(n);
    }
    packet.covers = 16 * numbers.start..16 * numbers.end;
    writer.append(&mut packet)
}

fn write_round(writer: &Writer, sources: Range<u64>, numbers: Range<u64>) {
    for source in sources {
        try_write(writer, source, numbers.clone(), alternating).unwrap();
    }
}

/// The numbers and times of each source, from a trace that must be undamaged and in time order.
fn read(dir: &Path) -> BTreeMap<u64, Vec<(u64, u64)>> {
    let mut reader = Reader::open(&[dir]).unwrap();
    let (mut by_source, mut last_ts) = (BTreeMap::<_, Vec<_>>::new(), 0);
    while let Some(event) = reader.next_event() {
        let Some(Value::Unsigned(n)) = event.value("n") else { panic!("{event:?}") };
        assert!(event.ts >= last_ts);
        last_ts = event.ts;
        by_source.entry(event.pid.into()).or_default().push((n, event.ts));
    }
    assert_eq!(reader.damage(), []);
    by_source
}

#[track_caller]
fn assert_whole(dir: &Path, sources: u64, numbers: Range<u64>) {
    let by_source = read(dir);
    assert_eq!(by_source.len() as u64, sources);
    for (source, events) in by_source {
        let expected: Vec<_> = numbers.clone().map(|n| (n, alternating(source, n))).collect();
        assert_eq!(events, expected, "source {source}");
    }
}

fn stream_count(dir: &Path) -> usize {
    Reader::open(&[dir]).unwrap().runs().len()
}

#[test]
fn ten_thousand_sources_are_readable_after_each_publication_with_their_drops() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    for round in 0..2 {
        write_round(&writer, 0..10_000, round * 2..round * 2 + 2);
        writer.publish().unwrap();
        assert_whole(dir.path(), 10_000, 0..round * 2 + 2);
    }
    for source in 0..10_000 {
        count_drops(&writer, source, 3, source..1 << 30);
    }
    writer.finish().unwrap();
    assert!(stream_count(dir.path()) < 330);
    assert_eq!(babeltrace(dir.path()), (40_000, 30_000));
    assert!(!dir.path().join("ust/.overflow").exists());
}

#[test]
fn threads_write_and_publish_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let writer = &create(dir.path(), WriterOptions::default());
    std::thread::scope(|scope| {
        for first in (0..SOURCES).step_by(150) {
            scope.spawn(move || {
                for round in 0..6 {
                    write_round(writer, first..first + 150, round * 3..round * 3 + 3);
                    writer.publish().unwrap();
                }
            });
        }
    });
    writer.finish().unwrap();
    assert_whole(dir.path(), SOURCES, 0..18);
    assert_eq!(babeltrace(dir.path()), (18 * SOURCES as usize, 0));
}

#[test]
fn sources_that_arrive_one_by_one_with_old_events_stay_in_few_streams() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), WriterOptions::default());
    for source in 0..1200 {
        write_round(&writer, source..source + 1, 0..3);
        writer.close(Source(source));
        writer.publish().unwrap();
    }
    writer.finish().unwrap();
    assert!(stream_count(dir.path()) < 400);
    assert_whole(dir.path(), 1200, 0..3);
}

#[test]
fn events_of_the_same_time_keep_their_order_and_babeltrace_reads_them() {
    let dir = tempfile::tempdir().unwrap();
    // Resuming begins new chunks, and only in a stream of several does babeltrace2 sort the
    // packets.
    drop(create(dir.path(), WriterOptions::default()));
    for round in 0..3 {
        let writer = Writer::resume(dir.path(), &WriterOptions::default()).unwrap();
        for source in 0..SOURCES {
            let numbers = round * 2..round * 2 + 2;
            try_write(&writer, source, numbers, |_, n| (n + 1) * 1_000_000).unwrap();
        }
        writer.finish().unwrap();
    }
    for events in read(dir.path()).into_values() {
        assert!(events.iter().map(|event| event.0).eq(0..6));
        assert!(events.iter().all(|(n, ts)| ts - (n + 1) * 1_000_000 < SOURCES));
    }
    assert_eq!(babeltrace(dir.path()), (6 * SOURCES as usize, 0));
}

/// Leaves what a writer leaves that is killed when it has written `share` of a merge.
fn kill_in_merge(dir: &Path, share: f64) {
    let writer = create(dir, WriterOptions::default());
    write_round(&writer, 0..SOURCES, 0..4);
    let mut overflow = fs::read(dir.join("ust/.overflow")).unwrap();
    writer.publish().unwrap();
    drop(writer);
    // Half of one more packet.
    overflow.extend_from_within(..150);
    fs::write(dir.join("ust/.overflow"), overflow).unwrap();
    let excerpts = fs::read(dir.join("stream_256_0")).unwrap();
    fs::remove_file(dir.join("stream_256_0")).unwrap();
    fs::write(dir.join(".stream_256_0"), &excerpts[..(excerpts.len() as f64 * share) as usize])
        .unwrap();
}

#[test]
fn a_writer_that_is_killed_at_any_point_of_a_merge_leaves_no_gap_and_no_repeat() {
    for share in [0.0, 0.001, 0.37, 0.9, 1.0] {
        let dir = tempfile::tempdir().unwrap();
        kill_in_merge(dir.path(), share);
        let writer = Writer::resume(dir.path(), &WriterOptions::default()).unwrap();
        assert!((0..SOURCES).all(|source| writer.position(Source(source)) == 16 * 4));
        write_round(&writer, 0..SOURCES, 4..6);
        writer.finish().unwrap();
        assert_whole(dir.path(), SOURCES, 0..6);
        assert!(stream_count(dir.path()) < 260);
        assert_eq!(babeltrace(dir.path()), (6 * SOURCES as usize, 0));
    }
}

#[test]
fn a_merge_that_cannot_write_is_tried_again_and_at_last_counted_as_dropped() {
    for is_mended in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let writer = create(dir.path(), WriterOptions::default());
        write_round(&writer, 0..SOURCES, 0..4);
        let obstacle = dir.path().join(".stream_256_0");
        fs::create_dir(&obstacle).unwrap();
        assert!(writer.publish().is_err());
        assert_whole(dir.path(), 256, 0..4);
        if is_mended {
            fs::remove_dir(&obstacle).unwrap();
        }
        assert_eq!(writer.finish().is_ok(), is_mended);
        let kept = if is_mended { SOURCES } else { 256 };
        let dropped = 4 * (SOURCES - kept);
        assert_whole(dir.path(), kept, 0..4);
        assert_eq!(Reader::open(&[dir.path()]).unwrap().totals().all.dropped, dropped);
        assert_eq!(babeltrace(dir.path()), (4 * kept as usize, dropped));
    }
}

#[test]
fn snapshots_that_split_their_packets_differently_give_each_event_once() {
    let (dir, recording) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
    let forward: Vec<u64> = (0..SOURCES).collect();
    let backward = forward.iter().rev().copied().collect();
    for (name, sources, packets) in [("a", forward, [0..4, 4..6]), ("b", backward, [4..8, 8..9])] {
        let (path, header) = (dir.path().join(name), header(recording, true));
        let writer = Writer::create(&path, header, Arc::default(), &Default::default()).unwrap();
        for source in sources {
            for numbers in packets.clone() {
                try_write(&writer, source, numbers.clone(), alternating).unwrap();
            }
            let events = packets[0].start;
            writer.account().apply(account::Update::Overwritten { source: Source(source), events });
        }
        writer.finish().unwrap();
    }
    assert_whole(&dir.path().join("b"), SOURCES, 4..9);
    assert_whole(dir.path(), SOURCES, 0..9);
    let overwritten = |dir: &Path| Reader::open(&[dir]).unwrap().totals().overwritten;
    assert_eq!((overwritten(dir.path()), overwritten(&dir.path().join("b"))), (0, 4 * SOURCES));
}

#[test]
fn a_bounded_trace_stays_within_its_size_and_counts_what_it_deletes() {
    const MAX_SIZE: u64 = 2 << 20;
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), bounded(MAX_SIZE));
    for round in 0..8 {
        write_round(&writer, 0..SOURCES, round * 20..round * 20 + 20);
        if round > 3 {
            writer.publish().unwrap();
        }
        assert!(size_of(dir.path()) <= MAX_SIZE);
    }
    writer.finish().unwrap();
    let by_source = read(dir.path());
    assert!(by_source.values().all(|events| events.last().unwrap().0 == 159));
    let kept: usize = by_source.values().map(Vec::len).sum();
    let evicted = Reader::open(&[dir.path()]).unwrap().totals().overwritten;
    assert!(evicted > 0);
    assert_eq!((by_source.len() as u64, kept as u64 + evicted), (SOURCES, 160 * SOURCES));
    assert_eq!(babeltrace(dir.path()).0, kept);
}
