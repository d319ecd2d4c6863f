//! The layer within one process, seen through probes. Each test has a target of its own, since
//! probes and `tracing`'s callsites are shared by all.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use tracing::subscriber::with_default;
use tracing::{Level, Subscriber, debug, debug_span, field, info, info_span};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, registry, reload};
use ust::Phase;

#[derive(Clone, Default)]
struct Text(Arc<Mutex<String>>);

impl Text {
    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().lines().map(str::to_owned).collect()
    }

    fn log<S: Subscriber + for<'span> LookupSpan<'span>>(&self) -> impl Layer<S> + use<S> {
        let (text, layer) = (self.clone(), tracing_subscriber::fmt::layer().with_ansi(false));
        let layer = layer.without_time().with_span_events(FmtSpan::FULL);
        layer.with_writer(move || text.clone())
    }
}

impl std::io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().push_str(str::from_utf8(bytes).unwrap());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// While only one subscriber exists, `tracing` asks the current thread's about a new callsite and
/// about changed filters, and caches the answer for all. So the tests take turns.
fn turn() -> impl Drop {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// A line for each hit, with the name of the span that encloses it.
fn hits(pattern: &str, work: impl FnOnce()) -> Vec<String> {
    let (text, spans) = (Text::default(), Mutex::new(Vec::new()));
    let out = text.clone();
    let probe = ust::connect(pattern, move |event| {
        let mut spans = spans.lock().unwrap();
        let name = event.name().split_once('/').unwrap().1.to_owned();
        let parent = spans.iter().find(|(id, _)| *id == event.parent_id());
        let within = parent.map_or(String::new(), |(_, name)| format!(" in {name}"));
        let fields = event.fields().map(|(name, value)| format!(" {name}={value:?}"));
        let sign = match event.phase() {
            Phase::Begin => "+",
            Phase::End => "-",
            _ => "",
        };
        *out.0.lock().unwrap() += &format!("{sign}{name}{}{within}\n", String::from_iter(fields));
        if event.phase() == Phase::Begin {
            spans.push((event.span_id(), name));
        }
    });
    work();
    probe.disconnect();
    text.lines()
}

fn recorded(pattern: &str, work: impl FnOnce()) -> Vec<String> {
    let _turn = turn();
    hits(pattern, || with_default(registry().with(ust_tracing::layer()), work))
}

#[test]
fn fields_keep_their_types() {
    let lines = recorded("types/*", || {
        let error: &dyn std::error::Error = &std::io::Error::other("full");
        info!(name: "numbers", target: "types", u = u64::MAX, i = -1_i8, f = 0.5, b = true, wide = u128::MAX);
        info!(name: "texts", target: "types", s = "x", d = %'d', q = ?'q', raw = &[0_u8, 255][..], error, "n {}", 1);
        info!(name: "odd", target: "types", a = 1, a = 2, http.status = 3, e = 4, f = 5, g = 6, h = 7, i = 8, j = 9);
    });
    assert_eq!(
        lines[0],
        format!(
            "numbers u=Unsigned({}) i=Signed(-1) f=F64(0.5) b=Bool(true) wide=Str(\"{}\")",
            u64::MAX,
            u128::MAX
        )
    );
    assert_eq!(
        lines[1],
        r#"texts message=Str("n 1") s=Str("x") d=Str("d") q=Str("'q'") raw=Bytes([0, 255]) error=Str("full")"#
    );
    assert!(lines[2].starts_with("odd a=Signed(1) a_2=Signed(2) http.status=Signed(3) "));
    assert!(lines[2].ends_with(" j=Signed(9)"));
}

#[test]
fn a_callsite_whose_values_change_type_or_are_absent_keeps_each_as_it_is() {
    let lines = recorded("shapes/*", || {
        let values: [&dyn tracing::Value; 4] = [&1, &"two", &None::<u8>, &4];
        for value in values {
            info!(name: "any", target: "shapes", value);
        }
    });
    assert_eq!(
        lines,
        ["any value=Signed(1)", "any value=Str(\"two\")", "any", "any value=Signed(4)"]
    );
}

#[test]
fn a_long_text_is_cut_between_characters_and_spares_the_next_field() {
    let lines = recorded(
        "long/*",
        || info!(name: "text", target: "long", a = %"€".repeat(1 << 20), b = "end"),
    );
    assert!(lines == [format!("text a=Str({:?}) b=Str(\"end\")", "€".repeat((16 << 10) / 3))]);
}

#[test]
fn markers_are_named_and_placed_from_their_first_hit() {
    let _turn = turn();
    with_default(registry().with(ust_tracing::layer()), || {
        let line = line!() + 1;
        debug!(target: "names::db", rows = 1);
        let _span = info_span!(target: "names::a/b", "GET /*");
        let mut markers = ust::markers();
        markers.retain(|marker| marker.name().starts_with("names."));
        let names: Vec<_> = markers.iter().map(ust::MarkerInfo::name).collect();
        assert_eq!(names, [&format!("names.db/debug_{line}"), "names.a_b/GET___"]);
        assert_eq!(
            (markers[0].file(), markers[0].line(), markers[0].is_enabled()),
            (file!(), line, false)
        );
    });
}

#[test]
fn spans_enclose_only_while_entered_and_end_when_closed() {
    let lines = recorded("nest/*", || {
        let outer = info_span!(target: "nest", "outer", status = field::Empty);
        info!(name: "before", target: "nest", n = None::<u8>);
        let entered = outer.enter();
        let native = ust::trace_span!(nest, native);
        let inner = info_span!(target: "nest", "inner");
        drop(native);
        inner.in_scope(|| ust::trace_mark!(nest, mark));
        drop(info_span!(target: "nest", parent: None, "root"));
        info!(name: "given", target: "nest", parent: &inner, n = None::<u8>);
        let unrecorded = info_span!(target: "elsewhere", "unrecorded");
        drop(entered);
        info!(name: "through", target: "nest", parent: &unrecorded, n = None::<u8>);
        outer.record("status", 200);
        info!(name: "after", target: "nest", n = None::<u8>);
    });
    let expected = [
        "+outer",
        "before",
        "+native in outer",
        "+inner in native",
        "-native",
        "mark in inner",
        "+root",
        "-root",
        "given in inner",
        "through in outer",
        "outer status=Signed(200) in outer",
        "after",
        "-inner",
        "-outer",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn spans_may_be_left_out_of_order_and_entered_on_another_thread() {
    let lines = recorded("order/*", || {
        let (a, b) = (info_span!(target: "order", "a"), info_span!(target: "order", "b"));
        let (in_a, in_b) = (a.enter(), b.enter());
        drop(in_a);
        ust::trace_mark!(order, first);
        drop(in_b);
        ust::trace_mark!(order, second);
        std::thread::spawn(move || a.in_scope(|| ust::trace_mark!(order, far))).join().unwrap();
    });
    assert_eq!(lines, ["+a", "+b", "first in b", "second", "far in a", "-a", "-b"]);
}

#[test]
fn a_callsite_that_nobody_wants_evaluates_its_fields_once_and_formats_none() {
    struct Unprintable;

    impl std::fmt::Debug for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("it was formatted")
        }
    }

    let (_turn, text, evaluated) = (turn(), Text::default(), Cell::new(0));
    let (filter, handle) = reload::Layer::new(LevelFilter::INFO);
    let hit = || debug!(name: "n", target: "idle", n = evaluated.replace(evaluated.get() + 1));
    let is_guard_open = || tracing::enabled!(target: "idle", Level::DEBUG);
    with_default(
        registry().with(text.log().with_filter(filter)).with(ust_tracing::layer()),
        || {
            debug!(target: "idle", value = ?Unprintable);
            let spans = [(); 3].map(|()| debug_span!(target: "idle", "span", value = ?Unprintable));
            assert_eq!(spans.map(|span| span.is_disabled()), [false, true, true]);
            (0..5).for_each(|_| hit());
            assert_eq!((evaluated.get(), is_guard_open()), (1, false));

            let on = hits("idle/*", || {
                assert!(is_guard_open());
                hit();
            });
            assert_eq!(on, ["n n=Signed(1)"]);
            hit();
            assert_eq!((evaluated.get(), text.lines().len()), (2, 0));

            handle.reload(LevelFilter::DEBUG).unwrap();
            hit();
            assert_eq!(text.lines(), ["DEBUG idle: n=2"]);
        },
    );
}

#[test]
fn other_layers_see_what_they_saw_before() {
    fn log_of(subscriber: impl Subscriber + Send + Sync, text: Text) -> Vec<String> {
        let noisy = || {
            info!(target: "beside", "within a field");
            1
        };
        with_default(subscriber, || {
            for round in 0..3 {
                let _shown = info_span!(target: "beside", "shown", round).entered();
                let _hidden = debug_span!(target: "beside", "hidden").entered();
                debug!(target: "beside", round);
                info!(target: "beside", round);
                debug!(target: "beside", n = noisy());
                tracing::warn!(target: "beside", is_debugged = tracing::span_enabled!(target: "guard", Level::DEBUG));
            }
        });
        // The field is evaluated only if the event is wanted, so that much must differ.
        text.lines().into_iter().filter(|line| !line.contains("within a field")).collect()
    }

    /// The layers before ours, and those after it.
    macro_rules! compare {
        ($lines:expr, |$text:ident| [$($inner:expr),*], [$($outer:expr),*]) => {{
            let $text = Text::default();
            let before = log_of(registry()$(.with($inner))*$(.with($outer))*, $text);
            assert_eq!(before.len(), $lines, "{before:#?}");
            for pattern in ["nothing/*", "beside/*"] {
                let $text = Text::default();
                let with_ours = registry()$(.with($inner))*.with(ust_tracing::layer())$(.with($outer))*;
                let seen = hits(pattern, || assert_eq!(log_of(with_ours, $text), before));
                assert_eq!(seen.is_empty(), pattern == "nothing/*");
            }
        }};
    }

    let (_turn, info) = (turn(), LevelFilter::INFO);
    compare!(36, |text| [text.log()], []);
    compare!(36, |text| [], [text.log()]);
    compare!(18, |text| [text.log().with_filter(info)], []);
    compare!(18, |text| [], [text.log().with_filter(info)]);
    compare!(18, |text| [info, text.log()], []);
    compare!(18, |text| [], [text.log(), info]);
    compare!(12, |text| [text.log().with_filter(filter_fn(|metadata| metadata.is_event()))], []);
}
