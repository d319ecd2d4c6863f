//! `--max-size` holds for everything under a folder, after every write.

mod fixture;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fixture::{babeltrace, bounded, create, numbered, size_of, write};
use ust_ctf::account::{Departure, GapKind, Update};
use ust_ctf::journal::Entry;
use ust_ctf::*;

const MAX_SIZE: u64 = 1 << 20;

/// The trace must have the newest of `emitted` numbers, and count the rest. Gives how many it has.
#[track_caller]
fn assert_newest_are_kept(dir: &Path, emitted: u64) -> u64 {
    let mut reader = Reader::open(&[dir]).unwrap();
    let totals = reader.totals();
    let numbers = std::iter::from_fn(|| reader.next_event().map(|event| event.ts));
    assert!(numbers.eq(totals.overwritten..emitted));
    assert_eq!((totals.gaps, reader.damage()), (vec![], &[][..]));
    assert_eq!(babeltrace(dir).0 as u64, emitted - totals.overwritten);
    emitted - totals.overwritten
}

#[test]
fn a_bounded_trace_keeps_the_newest_events_and_counts_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), bounded(MAX_SIZE));
    for n in 0..300 {
        write(&writer, 1, n * 1000..n * 1000 + 1000);
        assert!(size_of(dir.path()) <= MAX_SIZE);
        writer.publish().unwrap();
        assert!(size_of(dir.path()) <= MAX_SIZE);
    }
    writer.finish().unwrap();
    assert!(assert_newest_are_kept(dir.path(), 300_000) > 30_000);
}

#[test]
fn chunks_that_a_killed_writer_evicted_are_a_gap_and_no_damage() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), bounded(MAX_SIZE));
    (0..100).for_each(|n| write(&writer, 1, n * 1000..n * 1000 + 1000));
    drop(writer);
    Writer::resume(dir.path(), &bounded(MAX_SIZE)).unwrap().finish().unwrap();
    let gaps = Summary::of(dir.path()).unwrap().totals.gaps;
    assert!(matches!(&gaps[..], [gap] if gap.kind == GapKind::RecorderKilled), "{gaps:?}");
}

/// Records processes that come and go, with one event each. Gives how many events are kept.
fn record_short_processes(dir: &Path, count: u64) -> u64 {
    let writer = create(dir, bounded(MAX_SIZE));
    for n in 0..count {
        let (producer, pid) = (Producer::from_key(n), n as u32);
        writer.account().apply(Update::Joined { producer, pid, is_forked: false });
        writer.note(&Entry::Process { pid, name: "a-server-that-forks".into() });
        writer.note(&Entry::Thread { pid, tid: pid, name: "worker".into() });
        write(&writer, n, n..n + 1);
        writer.close(Source(n));
        writer.forget(Source(n));
        writer.account().apply(Update::Left { producer, children: 0, how: Departure::Ended });
        if n % 100 == 0 {
            writer.publish().unwrap();
            assert!(size_of(dir) <= MAX_SIZE);
        }
    }
    writer.finish().unwrap();
    assert_newest_are_kept(dir, count)
}

#[test]
fn the_names_of_ended_processes_leave_room_for_events() {
    const PROCESSES: u64 = 30_000;
    let dir = tempfile::tempdir().unwrap();
    assert!(record_short_processes(dir.path(), PROCESSES) > 2000);
    let reader = Reader::open(&[dir.path()]).unwrap();
    assert!(reader.traces()[0].journal.processes.contains_key(&(PROCESSES as u32 - 1)));
}

#[test]
fn trimming_the_journal_evicts_no_event_that_fits_beside_it() {
    const PROCESSES: u64 = 3000;
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(record_short_processes(dir.path(), PROCESSES), PROCESSES);
    let reader = Reader::open(&[dir.path()]).unwrap();
    assert!(!reader.traces()[0].journal.processes.contains_key(&0));
}

#[test]
fn classes_that_outgrow_the_limit_are_refused_and_the_trace_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let writer = create(dir.path(), bounded(MAX_SIZE));
    let mut refused = 0;
    for n in 0..400 {
        let name = format!("t/{}{n}", "x".repeat(4000));
        writer.classes().intern(Class { name, ..Class::default() });
        refused += u64::from(writer.append(&mut numbered(&writer, 1, n..n + 1)).is_err());
        _ = writer.publish();
        assert!(size_of(dir.path()) <= MAX_SIZE);
    }
    _ = writer.finish();
    assert!(refused > 0 && size_of(dir.path()) <= MAX_SIZE);
    let gaps = Summary::of(dir.path()).unwrap().totals.gaps;
    assert!(matches!(&gaps[..], [gap] if gap.kind == GapKind::WriteFailed), "{gaps:?}");
    assert!(gaps[0].reason.contains("--max-size"), "{gaps:?}");
}

fn sharing(root: &Path) -> WriterOptions {
    WriterOptions { max_size: Some(MAX_SIZE), shared_folder: Some(root.to_owned()) }
}

/// A trace of about a fifth of the limit, which was last changed `age` seconds ago. It counts as
/// being written until the writer is dropped.
fn old_trace(dir: &Path, age: u64) -> Writer {
    let writer = create(dir, WriterOptions::default());
    write(&writer, 1, 0..12_000);
    writer.finish().unwrap();
    assert!((MAX_SIZE / 6..MAX_SIZE / 4).contains(&size_of(dir)), "{}", size_of(dir));
    let modified = SystemTime::now() - Duration::from_secs(age);
    fs::File::open(dir).unwrap().set_modified(modified).unwrap();
    writer
}

fn names_in(dir: &Path) -> Vec<String> {
    let names = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.flat_map(|name| name.into_string()).collect();
    names.sort();
    names
}

#[test]
fn the_oldest_closed_traces_go_first_and_nothing_else_ever_does() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    let _open = old_trace(&root.join("open"), 50);
    // As a writer leaves it that could not lock its folder.
    old_trace(&root.join("unlocked"), 40);
    fs::write(root.join("unlocked/ust/.unlocked"), "").unwrap();
    old_trace(&root.join("older"), 30);
    old_trace(&root.join("newer"), 20);
    fs::write(root.join("notes.txt"), "not ours").unwrap();

    let writer = create(&root.join("own"), sharing(root));
    let mut deleted = Vec::new();
    for n in 0..100 {
        write(&writer, 1, n * 1000..n * 1000 + 1000);
        writer.publish().unwrap();
        deleted.extend(writer.take_deleted());
        assert!(size_of(root) <= MAX_SIZE + 8);
    }
    writer.finish().unwrap();
    assert_eq!(deleted, [root.join("older"), root.join("newer")]);
    assert_eq!(names_in(root), ["notes.txt", "open", "own", "unlocked"]);
    assert!(assert_newest_are_kept(&root.join("own"), 100_000) > 10_000);
}

#[test]
fn traces_that_are_written_together_share_the_limit() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    let mut writers = Vec::new();
    for n in 0..300 {
        if n % 100 == 0 {
            writers.push((create(&root.join(n.to_string()), sharing(root)), 0));
        }
        writers.iter().for_each(|(writer, _)| writer.publish().unwrap());
        for (writer, emitted) in &mut writers {
            write(writer, 1, *emitted..*emitted + 500);
            *emitted += 500;
            assert!(size_of(root) <= MAX_SIZE);
        }
    }
    for (writer, emitted) in &writers {
        writer.finish().unwrap();
        assert!(assert_newest_are_kept(writer.dir(), *emitted) > 5000);
    }
}
