//! Random subscribers, whose layers write all that they see to the transcript.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use fastrand::Rng;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::{LevelFilter, Targets, dynamic_filter_fn, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Filter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, registry, reload};

use crate::{ALWAYS, Mode, write};

/// Gives a filter new, random directives.
pub type Reload = Box<dyn Fn(&mut Rng)>;
type BoxedLayer<S> = Box<dyn Layer<S> + Send + Sync>;

trait Base: Subscriber + for<'span> LookupSpan<'span> + Send + Sync {}

impl<S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync> Base for S {}

pub fn install(rng: &mut Rng, mode: Mode) -> Vec<Reload> {
    let mut reloads = Vec::new();
    let log = || tracing_subscriber::fmt().without_time().with_writer(|| ToTranscript);
    match rng.u8(..8) {
        0 => init(log().with_max_level(level(rng)).finish(), mode),
        1 => {
            let log = log().with_env_filter(env_filter(rng)).with_filter_reloading();
            let handle = log.reload_handle();
            reloads
                .push(Box::new(move |rng: &mut Rng| handle.reload(env_filter(rng)).unwrap())
                    as Reload);
            init(log.finish().with(Spy), mode);
        }
        2 => init(registry().with(layer(rng, &mut reloads)), mode),
        3 | 4 => {
            init(registry().with(layer(rng, &mut reloads)).with(layer(rng, &mut reloads)), mode)
        }
        _ => {
            let two = registry().with(layer(rng, &mut reloads)).with(layer(rng, &mut reloads));
            init(two.with(layer(rng, &mut reloads)), mode);
        }
    }
    reloads
}

fn init(subscriber: impl Base, mode: Mode) {
    match mode {
        Mode::Alone => subscriber.init(),
        Mode::Wrapped | Mode::Probed => ust_tracing::init(subscriber),
        Mode::Layered | Mode::LayeredAndProbed => subscriber.with(ust_tracing::layer()).init(),
    }
}

fn layer<S: Base>(rng: &mut Rng, reloads: &mut Vec<Reload>) -> BoxedLayer<S> {
    static HAS_OPEN_TELEMETRY: AtomicBool = AtomicBool::new(false);
    let layer = match rng.u8(..10) {
        0 => return level(rng).boxed(),
        1 => return env_filter(rng).boxed(),
        2 => return reloadable(rng, reloads).boxed(),
        3 => return dynamic_filter_fn(sampler(rng)).boxed(),
        4 | 5 => {
            let log = tracing_subscriber::fmt::layer().without_time().with_writer(|| ToTranscript);
            log.with_span_events(FmtSpan::FULL).boxed()
        }
        // A second one would panic.
        6 | 7 if !HAS_OPEN_TELEMETRY.swap(true, Relaxed) => tracing_opentelemetry::layer().boxed(),
        _ => Spy.boxed(),
    };
    let filter: Box<dyn Filter<S> + Send + Sync> = match rng.u8(..8) {
        0 => Box::new(level(rng)),
        1 => Box::new(env_filter(rng)),
        2 => Box::new(reloadable(rng, reloads)),
        3 => Box::new(Targets::new().with_target("a", level(rng)).with_default(level(rng))),
        4 => Box::new(filter_fn(|metadata| metadata.is_event())),
        5 => Box::new(dynamic_filter_fn(sampler(rng))),
        _ => return layer,
    };
    layer.with_filter(filter).boxed()
}

fn level(rng: &mut Rng) -> LevelFilter {
    rng.choice(["off", "warn", "info", "info", "info", "debug", "trace"]).unwrap().parse().unwrap()
}

fn env_filter(rng: &mut Rng) -> EnvFilter {
    let scope = rng.choice(["a", "b", "[info]", "[debug]", "a[info{n=1}]", "nothing"]).unwrap();
    EnvFilter::new(format!("{},{scope}={}", level(rng), level(rng)))
}

fn reloadable<S: Base>(rng: &mut Rng, reloads: &mut Vec<Reload>) -> reload::Layer<EnvFilter, S> {
    let (filter, handle) = reload::Layer::new(env_filter(rng));
    reloads.push(Box::new(move |rng| handle.reload(env_filter(rng)).unwrap()));
    filter
}

/// Refuses every so many hits, so that one question too many or too few changes all that follows.
/// It passes guards and `log`'s records, which are asked about twice unless the first answer is no.
fn sampler<S>(rng: &mut Rng) -> impl Fn(&tracing::Metadata<'_>, &Context<'_, S>) -> bool + use<S> {
    let (period, asked) = (rng.u32(2..5), AtomicU32::new(0));
    move |metadata, _| {
        let is_asked_twice = metadata.name() == "log record" || metadata.target() == "guard";
        is_asked_twice || !asked.fetch_add(1, Relaxed).is_multiple_of(period)
    }
}

struct ToTranscript;

impl std::io::Write for ToTranscript {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        write(ALWAYS, str::from_utf8(bytes).unwrap());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A layer that writes each call, with what its lookups find.
struct Spy;

fn scope<S: Base>(id: Option<&Id>, context: &Context<'_, S>) -> String {
    let names = id.and_then(|id| context.span_scope(id)).map(|scope| scope.map(|span| span.name()));
    format!("{:?}", names.map(Vec::from_iter))
}

fn tell<S: Base>(call: &str, id: Option<&Id>, context: &Context<'_, S>) {
    let current = scope(context.lookup_current().map(|span| span.id()).as_ref(), context);
    write(ALWAYS, format!("{call} {} while in {current}", scope(id, context)));
}

impl<S: Base> Layer<S> for Spy {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        write(ALWAYS, format!("dispatch, with the spy: {}", dispatch.is::<Self>()));
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        tell(&format!("new, root {}:{}", span.is_root(), typed(span)), Some(id), &context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        tell(&format!("record{}", typed(values)), Some(id), &context);
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, context: Context<'_, S>) {
        tell(&format!("after {}", scope(Some(follows), &context)), Some(id), &context);
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        tell(&format!("is it enabled, root {}", event.is_root()), event.parent(), &context);
        event.fields().all(|field| field.name() != "refused")
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let what =
            format!("{}, root {}:{}", event.metadata().name(), event.is_root(), typed(event));
        tell(&what, event.parent(), &context);
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        tell("enter", Some(id), &context);
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        tell("exit", Some(id), &context);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        tell("close", Some(&id), &context);
    }
}

/// Each value, with the visitor's method that it came by.
fn typed(fields: &impl RecordFields) -> String {
    struct Typed(String);

    macro_rules! methods {
        ($($method:ident: $type:ty),*) => {
            $(fn $method(&mut self, field: &Field, value: $type) {
                write!(self.0, " {}({field}, {value:?})", stringify!($method)).unwrap();
            })*
        };
    }

    impl Visit for Typed {
        methods! {
            record_u64: u64, record_i64: i64, record_u128: u128, record_i128: i128, record_f64: f64,
            record_bool: bool, record_str: &str, record_bytes: &[u8], record_debug: &dyn fmt::Debug,
            record_error: &(dyn std::error::Error + 'static)
        }
    }

    let mut typed = Typed(String::new());
    fields.record(&mut typed);
    typed.0
}
