//! Models of the shipped protocols: `RUSTFLAGS='--cfg loom' cargo test -p ust-abi --test loom`.
//!
//! Each model must hold, and must fail when either end of a pair that it relies on is made relaxed.

#![cfg(loom)]

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

use loom::sync::Arc;
use loom::thread;
use ust_abi::double_buffer::DoubleBuffer;
use ust_abi::handshake::Handshake;
use ust_abi::record::Header;
use ust_abi::ring::{Checksum, Cursors, Holes, Marks, Piece, Protocol, Ring, WhenFull};
use ust_abi::sync::model::{EXCLUSIVE_WORDS, WEAKENED};
use ust_abi::sync::{AtomicU32, AtomicU64, Pair, Word};

/// A record here is a mark, a header, a time and one value.
const RECORD_WORDS: usize = 3;

fn check(model: fn(), relies_on: &[(Pair, Ordering)]) {
    let explore = move || {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(2);
        builder.check(model);
    };
    explore();
    for &end in relies_on {
        let weakened = std::thread::spawn(move || {
            WEAKENED.set(Some(end));
            explore();
        });
        assert!(weakened.join().is_err(), "the model holds without {end:?}");
    }
}

/// Never freed, so that a model that fails can unwind.
fn ring(subbuf_words: usize) -> Ring<'static> {
    let words = Vec::from_iter((0..2 * subbuf_words).map(|_| Word::default())).leak();
    Ring::new(
        Box::leak(Box::<Cursors>::default()),
        words,
        subbuf_words as u32 * 8,
        Protocol::Portable,
        Marks::of_trace(1),
    )
}

fn write(ring: Ring, value: u64, when_full: WhenFull) -> bool {
    let Ok(reservation) = ring.reserve(RECORD_WORDS, when_full, |_| true, drop, || value) else {
        return false;
    };
    let words = [Header::of_words(RECORD_WORDS).0, reservation.time, !value];
    reservation.words.iter().zip(words).for_each(|(place, word)| place.set(word));
    reservation.commit(Checksum::of(&words));
    true
}

fn values(piece: &Piece) -> Vec<u64> {
    assert!(!piece.is_damaged);
    let intact = |record: &[u64]| {
        assert_eq!(record, [Header::of_words(RECORD_WORDS).0, record[1], !record[1]]);
        record[1]
    };
    piece.words.chunks(RECORD_WORDS).map(intact).collect()
}

/// Takes one piece, as the consumer does.
fn drain(ring: Ring, position: &mut u64) -> Vec<u64> {
    let mut piece = Piece::default();
    ring.read(*position, ring.head(), Holes::Stop, &mut piece);
    *position = piece.end;
    ring.free(piece.end);
    values(&piece)
}

#[test]
fn two_writers_and_a_consumer_see_each_record_whole_and_once() {
    let model = || {
        EXCLUSIVE_WORDS.set(true);
        let (ring, mut position) = (ring(8), 0);
        let writers =
            [1, 2].map(|value| thread::spawn(move || write(ring, value, WhenFull::Refuse)));
        let mut seen = drain(ring, &mut position);
        assert_eq!(writers.map(|writer| writer.join().unwrap()), [true; 2]);
        seen.extend(drain(ring, &mut position));
        seen.sort_unstable();
        assert_eq!(seen, [1, 2]);
    };
    check(model, &[(Pair::Commit, Release), (Pair::Commit, Acquire)]);
}

#[test]
fn space_is_reused_only_after_the_consumer_is_done_with_it() {
    let model = || {
        EXCLUSIVE_WORDS.set(true);
        let (ring, mut position) = (ring(8), 0);
        assert!((1..=4).all(|value| write(ring, value, WhenFull::Refuse)));
        let writers =
            [5, 6].map(|value| thread::spawn(move || write(ring, value, WhenFull::Refuse)));
        assert_eq!(drain(ring, &mut position), [1, 2]);
        let written = writers.map(|writer| usize::from(writer.join().unwrap()));
        assert_eq!(drain(ring, &mut position), [3, 4]);
        assert_eq!(drain(ring, &mut position).len(), written[0] + written[1]);
    };
    check(model, &[(Pair::Free, Release), (Pair::Free, Acquire), (Pair::Reserve, AcqRel)]);
}

#[test]
fn a_sub_buffer_with_an_open_reservation_is_not_overwritten() {
    let model = || {
        EXCLUSIVE_WORDS.set(true);
        let ring = ring(4);
        let slow = thread::spawn(move || write(ring, 1, WhenFull::Overwrite));
        (2..=3).for_each(|value| _ = write(ring, value, WhenFull::Overwrite));
        slow.join().unwrap();
    };
    check(model, &[(Pair::Commit, Release), (Pair::Commit, Acquire)]);
}

#[test]
fn a_snapshot_is_whole_or_knows_that_it_was_lapped() {
    let model = || {
        EXCLUSIVE_WORDS.set(false);
        let (ring, mut piece) = (ring(4), Piece::default());
        assert!((1..=2).all(|value| write(ring, value, WhenFull::Overwrite)));
        let head = ring.head();
        let writer = thread::spawn(move || write(ring, 3, WhenFull::Overwrite));
        if ring.read_racing(0, head, Holes::Skip, &mut piece).is_ok() {
            assert_eq!(values(&piece), [1]);
        }
        assert!(writer.join().unwrap());
    };
    check(model, &[(Pair::Lap, Release), (Pair::Lap, Acquire)]);
}

#[test]
fn commits_are_found_behind_a_killed_writer() {
    let model = || {
        EXCLUSIVE_WORDS.set(false);
        let (ring, mut piece) = (ring(8), Piece::default());
        let killed = thread::spawn(move || {
            _ = ring.reserve(RECORD_WORDS, WhenFull::Refuse, |_| true, drop, || 0)
        });
        assert!(write(ring, 1, WhenFull::Refuse));
        killed.join().unwrap();
        ring.read(0, ring.head(), Holes::Skip, &mut piece);
        assert_eq!(values(&piece), [1]);
    };
    check(model, &[]);
}

#[test]
fn a_spec_is_read_whole_while_a_controller_replaces_it() {
    // The third goes into the first one's buffer. They differ in their lengths too.
    const SPECS: [&[u64]; 3] = [&[1, 1], &[2], &[3, 3]];
    let model = || {
        let shared: DoubleBuffer<3> = DoubleBuffer {
            revision: Box::leak(Box::<AtomicU32>::default()),
            buffers: Box::leak(Box::<[[AtomicU64; 3]; 2]>::default()),
        };
        let reader = thread::spawn(move || {
            let published = shared.revision() as usize;
            let copy =
                shared.read(|words, _| Vec::from_iter(words.iter().map(|it| it.load(Relaxed))));
            (published, copy)
        });
        for spec in SPECS {
            shared.publish(shared.write(size_of_val(spec), spec.iter().copied()));
        }
        match reader.join().unwrap() {
            (published, None) => assert_eq!(published, 0),
            (published, Some(copy)) => {
                let recent_enough = &SPECS[published.saturating_sub(1)..];
                assert!(recent_enough.contains(&&copy[..]), "{copy:?} after {published}");
            }
        }
    };
    let publish = [(Pair::Publish, Release), (Pair::Publish, Acquire)];
    check(model, &[publish, [(Pair::Lap, Release), (Pair::Lap, Acquire)]].concat());
}

#[test]
fn a_new_site_ends_with_the_gate_that_the_latest_rules_give_it() {
    #[derive(Default)]
    struct Shared {
        handshake: Handshake,
        sites: AtomicU32,
        rules: AtomicU32,
        gate: AtomicU32,
    }
    let model = || {
        let shared = Arc::new(Shared::default());
        let program = Arc::clone(&shared);
        let program = thread::spawn(move || {
            program.sites.store(1, Relaxed);
            program
                .handshake
                .after_new_sites(|| _ = program.gate.swap(program.rules.load(Relaxed), Relaxed));
        });
        shared.rules.store(7, Relaxed);
        shared.handshake.after_new_rules(|| {
            (shared.sites.load(Relaxed) == 1).then(|| shared.gate.swap(7, Relaxed))
        });
        program.join().unwrap();
        assert_eq!(shared.gate.load(Relaxed), 7);
    };
    check(model, &[(Pair::Handshake, AcqRel)]);
}
