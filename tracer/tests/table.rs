//! The table's public API, as a user's unit test would use it.

#![cfg(not(feature = "off"))]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use ust::{Field, Marker, MarkerError, Probe, trace_mark, trace_span};

fn watch(pattern: &str) -> (Probe, mpsc::Receiver<String>) {
    let (sender, seen) = mpsc::channel();
    (ust::connect(pattern, move |event| sender.send(format!("{event:?}")).unwrap()), seen)
}

#[test]
fn a_marker_that_never_ran_is_listed() {
    if std::hint::black_box(false) {
        trace_mark!(listed, never, n = 1, text = "t");
    }
    let marker = ust::markers().into_iter().find(|marker| marker.name() == "listed/never").unwrap();
    assert_eq!(marker.line(), line!() - 3);
    assert_eq!(marker.fields().collect::<Vec<_>>(), ["n", "text"]);
    assert!(marker.file().ends_with("table.rs") && !marker.is_enabled());
}

#[test]
fn a_probe_of_one_thread_does_not_hear_the_others() {
    let (sender, seen) = mpsc::channel();
    let _probe = ust::connect_this_thread("threads/*", move |event| {
        sender.send(event.name().to_owned()).unwrap();
    });
    std::thread::spawn(|| trace_mark!(threads, other)).join().unwrap();
    trace_mark!(threads, own);
    assert_eq!(Vec::from_iter(seen.try_iter()), ["threads/own"]);
}

#[test]
fn arguments_are_evaluated_once_and_only_while_the_marker_is_on() {
    let mut calls = 0;
    let mut hit = || {
        trace_mark!(
            lazy,
            hit,
            n = {
                calls += 1;
                calls
            }
        )
    };
    hit();
    let (probe, seen) = watch("lazy:hit");
    assert!(ust::enabled!(lazy, hit));
    hit();
    probe.disconnect();
    hit();
    assert!(!ust::enabled!(lazy, hit));
    assert_eq!(seen.iter().collect::<Vec<_>>(), [r#"lazy/hit Instant {"n": Signed(1)}"#]);
}

#[test]
fn a_probe_is_given_decoded_fields_and_both_ends_of_a_span() {
    #[derive(ust::Field)]
    enum Answer {
        Yes = 4,
    }
    fn is_send(span: impl Send) -> impl Send {
        span
    }
    let (probe, seen) = watch("decoded/*");
    drop(is_send(
        trace_span!(decoded, span, a = -1_i8, b = 'x', c = Answer::Yes, d = b"z", e = ?"q"),
    ));
    drop(probe);
    let begin = r#"decoded/span Begin {"a": Signed(-1), "b": Char('x'), "c": Enum(4, "Yes"), "d": Bytes([122]), "e": Str("\"q\"")}"#;
    assert_eq!(seen.iter().collect::<Vec<_>>(), [begin, "decoded/span End {}"]);
}

#[test]
fn a_run_time_marker_is_listed_and_probed_until_it_is_dropped() {
    let is_listed = || ust::markers().iter().any(|marker| marker.name() == "made/late");
    let (probe, seen) = watch("made/*");
    let marker = Marker::builder("made", "late")
        .field("n", u8::TYPE)
        .field("text", str::TYPE)
        .build()
        .unwrap();
    marker.emit(&[7_u8.value()]);
    assert!(is_listed());
    drop((marker, probe));
    assert!(!is_listed());
    assert_eq!(
        seen.iter().collect::<Vec<_>>(),
        [r#"made/late Instant {"n": Unsigned(7), "text": Str("")}"#]
    );
}

#[test]
fn a_bad_run_time_marker_is_refused() {
    let named = |channel| Marker::builder(channel, "e");
    assert_eq!(named("a/b").build().unwrap_err(), MarkerError::BadName("a/b".into()));
    assert_eq!(
        named("c").field("n", u8::TYPE).field("n", u8::TYPE).build().unwrap_err(),
        MarkerError::BadField("n".into())
    );
    let wide = (0..65).fold(named("c"), |marker, n| marker.field(&format!("f{n}"), u8::TYPE));
    assert_eq!(wide.build().unwrap_err(), MarkerError::TooManyFields);
}

#[test]
fn a_probe_misses_nothing_while_others_come_and_go() {
    let count = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&count);
    let _steady = ust::connect("churn/hit", move |_| _ = counter.fetch_add(1, Relaxed));
    let hitter = std::thread::spawn(|| (0..200_000).for_each(|_| trace_mark!(churn, hit)));
    let began = std::time::Instant::now();
    while !hitter.is_finished() {
        assert!(began.elapsed().as_secs() < 120, "gave up waiting for the hits");
        drop((ust::connect("churn/*", |_| {}), Marker::builder("churn", "other").build()));
    }
    hitter.join().unwrap();
    assert_eq!(count.load(Relaxed), 200_000);
}
