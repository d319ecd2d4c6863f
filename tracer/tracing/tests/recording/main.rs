//! What the wrapper and the layer record within one process, seen through probes. Each test has a
//! target of its own, since probes and `tracing`'s callsites are shared by all.

mod layer;
mod wrapper;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{NoSubscriber, with_default};
use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber, debug, debug_span, field, info, info_span,
};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::Layered;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry, registry, reload};
use ust::Phase;
use ust_tracing::{layer, wrap};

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

/// A subscriber that is not a `Registry`. It numbers its spans from 1, wants what is `INFO` or
/// above, and never says that a span has closed.
#[derive(Default)]
struct Counter {
    spans: AtomicU64,
    /// Every id that it has been shown.
    shown: Arc<Mutex<BTreeSet<u64>>>,
}

impl Counter {
    fn see(&self, id: Option<&Id>) {
        self.shown.lock().unwrap().extend(id.map(Id::into_u64));
    }
}

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        self.see(attributes.parent());
        Id::from_u64(self.spans.fetch_add(1, Relaxed) + 1)
    }

    fn record(&self, span: &Id, _: &Record<'_>) {
        self.see(Some(span));
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.see(Some(span));
        self.see(Some(follows));
    }

    fn event(&self, event: &Event<'_>) {
        self.see(event.parent());
    }

    fn enter(&self, span: &Id) {
        self.see(Some(span));
    }

    fn exit(&self, span: &Id) {
        self.see(Some(span));
    }

    fn try_close(&self, span: Id) -> bool {
        self.see(Some(&span));
        false
    }
}

/// The hits of `work`, which have to be the same however ust is added, and whoever else wants them.
fn recorded(pattern: &str, work: impl Fn()) -> Vec<String> {
    let _turn = turn();
    let under = |dispatch| hits(pattern, || tracing::dispatcher::with_default(&dispatch, &work));
    let lines = under(Dispatch::new(registry().with(layer())));
    assert!(lines == under(Dispatch::new(wrap(registry().with(LevelFilter::TRACE)))));
    assert!(lines == under(Dispatch::new(wrap(registry().with(LevelFilter::OFF)))));
    assert!(lines == under(Dispatch::new(wrap(Counter::default()))));
    assert!(lines == under(Dispatch::new(wrap(NoSubscriber::new()))));
    lines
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
            "numbers u=Unsigned({}) i=Signed(-1) f=F64(0.5) b=Bool(true) wide=U128({})",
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
    with_default(registry().with(layer()), || {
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
        drop(entered);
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
        "outer status=Signed(200)",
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
fn a_parent_that_is_not_recorded_stands_for_its_own_and_children_end_first() {
    let work = || {
        let outer = info_span!(target: "through", "outer");
        let unrecorded = info_span!(target: "elsewhere", parent: &outer, "unrecorded");
        let inner = info_span!(target: "through", parent: &unrecorded, "inner");
        drop((outer, unrecorded));
        drop(inner);
    };
    let (_turn, expected) = (turn(), ["+outer", "+inner in outer", "-inner", "-outer"]);
    let log = || registry().with(Text::default().log());
    assert_eq!(hits("through/*", || with_default(log().with(layer()), work)), expected);
    assert_eq!(hits("through/*", || with_default(wrap(log()), work)), expected);
}

#[test]
fn a_span_ends_with_its_last_handle() {
    let lines = recorded("clone/*", || {
        let span = info_span!(target: "clone", "span");
        let clone = span.clone();
        drop(span);
        clone.in_scope(|| ust::trace_mark!(clone, mark));
    });
    assert_eq!(lines, ["+span", "mark in span", "-span"]);
}

#[test]
fn a_callsite_that_nobody_wants_is_listed_and_never_evaluated() {
    fn check<S: Subscriber + Send + Sync>(add_ust: impl FnOnce(Logging) -> S) {
        let (text, evaluated) = (Text::default(), Cell::new(0));
        let (filter, handle) = reload::Layer::new(LevelFilter::INFO);
        let count = || evaluated.replace(evaluated.get() + 1);
        let hit = || debug!(name: "n", target: "idle", n = count());
        let is_guard_open = || tracing::enabled!(target: "idle", Level::DEBUG);
        with_default(add_ust(registry().with(text.log().with_filter(filter).boxed())), || {
            assert!(debug_span!(target: "idle", "span", n = count()).is_disabled());
            (0..5).for_each(|_| hit());
            assert_eq!((evaluated.get(), is_guard_open()), (0, false));
            let is_listed = |name| {
                let mut markers = ust::markers().into_iter();
                markers.any(|marker| marker.name() == name && marker.fields().eq(["n"]))
            };
            assert!(is_listed("idle/n") && is_listed("idle/span"));

            let on = hits("idle/*", || {
                assert!(is_guard_open());
                hit();
            });
            assert_eq!(on, ["n n=Signed(0)"]);
            hit();
            assert_eq!((evaluated.get(), text.lines().len()), (1, 0));

            handle.reload(LevelFilter::DEBUG).unwrap();
            hit();
            assert_eq!(text.lines(), ["DEBUG idle: n=1"]);
        });
    }

    type Logging = Layered<Box<dyn Layer<Registry> + Send + Sync>, Registry>;
    let _turn = turn();
    check(wrap);
    check(|logging| logging.with(layer()));
}
