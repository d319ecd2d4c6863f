//! Makes each `tracing` callsite a marker of the [`ust`] tracer, which `ustctl` lists, switches and
//! records in the running process.
//!
//! Hand the program's finished subscriber to [`init`], where it called `.init()`:
//!
//! ```
//! use tracing_subscriber::prelude::*;
//! use tracing_subscriber::{EnvFilter, fmt, registry};
//!
//! ust_tracing::init(registry().with(fmt::layer()).with(EnvFilter::new("info")));
//! ```
//!
//! The subscriber sees what it saw before, whether or not a trace runs, and its filters hide
//! nothing from a trace. A callsite that neither wants does not evaluate its fields.
//!
//! | Callsite, in the module `app::db` | Marker |
//! |---|---|
//! | `debug!(rows)` on line 42 | `app.db/debug_42` |
//! | `debug!(name: "query", rows)` | `app.db/query` |
//! | `info_span!(target: "http", "request")` | `http/request` |
//!
//! While a marker is on, its callsite is enabled, and the program can tell: its fields are evaluated,
//! its span is not disabled, and `enabled!` is true. `docs/tracing.md` has the whole list.

#![warn(missing_docs)]

mod callsite;
mod chain;
mod entered;
mod layer;
mod name;
mod recorder;
mod spans;
mod teardown;
mod values;
mod wrapper;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::TryInitError;

use crate::wrapper::Wrapper;

/// Wraps `subscriber` and makes it the global default, in place of `subscriber.init()`.
///
/// As there, `log`'s records are sent to it if the program has `tracing-subscriber`'s feature
/// `tracing-log`.
///
/// # Panics
/// Where [`try_init`] fails.
#[track_caller]
pub fn init(subscriber: impl Subscriber + Send + Sync) {
    try_init(subscriber).expect("failed to set global default subscriber");
}

/// As [`init`], in place of `subscriber.try_init()`.
///
/// # Errors
/// If the program has a global subscriber already, or a logger where the `log` bridge is to go.
pub fn try_init(subscriber: impl Subscriber + Send + Sync) -> Result<(), TryInitError> {
    Wrapper::new(subscriber).try_init()
}

/// Wraps a finished subscriber, for `set_global_default`, `with_default` or `Dispatch::new`.
///
/// Call [`init`] rather than `wrap(subscriber).init()`, which would set `log`'s level to `Trace`.
pub fn wrap<S: Subscriber>(subscriber: S) -> impl Subscriber {
    Wrapper::new(subscriber)
}

/// A layer, for programs that cannot reach their finished subscriber. Prefer [`init`] or [`wrap`].
///
/// A layer cannot stay invisible: it raises `log`'s level, and a span that it records is one that
/// `Span::current()` may return. A filter that is itself a layer hides callsites from it, so give
/// the other layers their filters with `with_filter`:
///
/// ```no_run
/// use tracing_subscriber::filter::LevelFilter;
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry()
///     .with(tracing_subscriber::fmt::layer().with_filter(LevelFilter::INFO))
///     .with(ust_tracing::layer())
///     .init();
/// ```
pub fn layer<S>() -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    layer::RecordingLayer::new()
}
