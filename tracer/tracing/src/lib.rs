//! A [`tracing_subscriber`] layer that makes each `tracing` callsite a marker of the [`ust`]
//! tracer, which `ustctl` lists, switches and records in the running process.
//!
//! ```
//! use tracing_subscriber::filter::LevelFilter;
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry()
//!     .with(tracing_subscriber::fmt::layer().with_filter(LevelFilter::INFO))
//!     .with(ust_tracing::layer())
//!     .init();
//! ```
//!
//! Give the other layers their filters with `with_filter`, as here. A filter that is itself a layer
//! hides callsites from every layer, this one too.
//!
//! | Callsite, in the module `app::db` | Marker |
//! |---|---|
//! | `debug!(rows)` on line 42 | `app.db/debug_42` |
//! | `debug!(name: "query", rows)` | `app.db/query` |
//! | `info_span!(target: "http", "request")` | `http/request` |
//!
//! A callsite is listed from its first hit, which shows the types of its fields. After that, one
//! that no trace and no other layer wants does not evaluate its fields.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod callsite;
mod entered;
mod name;
mod others;
mod recorder;
mod values;

use tracing_core::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

/// The layer. It records nothing until a trace asks for one of its markers.
pub fn layer<S>() -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    recorder::Recorder::default().with_filter(others::Undecided)
}
