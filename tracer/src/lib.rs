//! Static tracepoints to leave in production. Off, a marker is one untaken branch. On, it writes to
//! a lock-free per-CPU ring in shared memory, for about the price of a clock read.
//!
//! ```
//! use ust::{trace_mark, trace_span};
//!
//! let (rows, table) = (4_u32, "users");
//! let _span = trace_span!(http, request, id = 7);
//! trace_mark!(db, query, rows, table);
//! ```
//!
//! There is nothing to initialize. Record with `ustctl record -- ./app`, or `ustctl record -p PID`.
//!
//! The tracer starts no thread, handles no signal, never prints and keeps `errno`. Recording takes
//! no lock and allocates nothing, so a marker may stand in a signal handler or an allocator.
//!
//! With the feature `off`, and on targets other than Linux on x86-64, x86 and little-endian
//! AArch64, markers are type-checked and then vanish.

#![warn(missing_docs)]

#[allow(missing_docs)]
mod activity;
#[allow(missing_docs)]
mod argument;
#[allow(missing_docs)]
mod capture;
#[allow(missing_docs)]
mod composite;
mod field;
mod flight_recorder;
#[allow(missing_docs)]
mod formatted;
#[allow(missing_docs)]
mod link;
mod lists;
mod marker;
mod probe;
mod span;
mod std_fields;
mod traceparent;

#[allow(missing_docs)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        target_endian = "little",
        any(
            all(target_arch = "x86_64", target_pointer_width = "64"),
            target_arch = "x86",
            target_arch = "aarch64"
        ),
        not(feature = "off"),
    )),
    path = "off.rs"
)]
mod live;

/// Records an event, if a trace or a probe wants it. The arguments are evaluated only then.
///
/// ```
/// # use ust::trace_mark;
/// # let (n, table, addr, error) = (4, "users", std::net::Ipv4Addr::LOCALHOST, std::fmt::Error);
/// trace_mark!(app, started);
/// trace_mark!(db, query, rows = n, table, peer = %addr, cause = ?error);
/// trace_mark!(db, query, db.rows = n, "read {table} in {} tries", 2);
/// trace_mark!(db, query, "rows %d table %s", n, table);
/// ```
///
/// A field is `name = value`, or a variable alone. The value is any [`trait@Field`]; `%` records
/// it through `Display` and `?` through `Debug`. What `format!` takes may follow the fields, and
/// is recorded as the field `message`. In the printf form, each field is named by the word before
/// its conversion.
#[macro_export]
macro_rules! trace_mark {
    ($($arguments:tt)*) => { $crate::__private::mark! { $crate, $($arguments)* } };
}

/// Records a fact that later events depend on, such as a pool's size. Takes what [`trace_mark!`]
/// takes.
///
/// ```
/// # let (name, size) = ("primary", 16);
/// ust::trace_state!(db, pool_opened, name, size);
/// ```
///
/// It is always on. The process keeps the first 512 KiB of such events, and every trace, snapshot
/// and dump has them, however late it begins. So it is for what happens a few times, and not for
/// each request.
#[macro_export]
macro_rules! trace_state {
    ($($arguments:tt)*) => { $crate::__private::state! { $crate, $($arguments)* } };
}

/// Begins a [`Span`], which ends when it is dropped. Takes what [`trace_mark!`] takes.
///
/// With a string field `traceparent`, the span begins a request of its own. If the value is a valid
/// W3C header, it continues the caller's request instead. See [`traceparent()`].
#[macro_export]
macro_rules! trace_span {
    ($($arguments:tt)*) => { $crate::__private::span!($crate, $($arguments)*) };
}

/// Adds fields to a [`Span`] that has begun, or to the span of a [`SpanHandle`]. The values are
/// evaluated only if the span is being recorded.
///
/// ```
/// # let error = std::fmt::Error;
/// let span = ust::trace_span!(http, request, route = "/cart");
/// ust::record!(span, status = 500, error = %error);
/// ```
///
/// A later value replaces an earlier one of the same name. The field `error` makes the span's
/// outcome an error, unless it is `None`, `false`, zero or empty.
#[macro_export]
macro_rules! record {
    ($span:expr, $($fields:tt)+) => {
        $crate::__private::span!($crate, @late ($span) $($fields)+)
    };
}

/// Whether anything wants the marker `channel, event`: a guard for costly preparation.
#[macro_export]
macro_rules! enabled {
    ($($arguments:tt)*) => { $crate::__private::query!($crate, $($arguments)*) };
}

/// Makes each call of a function a [`Span`]. An `async fn`'s span follows it between threads.
///
/// ```
/// #[ust::instrument(http, parse, fields(len = text.len()))]
/// fn parse(text: &str) {}
///
/// #[ust::instrument] // named after the crate and the function
/// async fn serve() {}
///
/// #[ust::instrument(target = "db", name = "query", level = "debug", skip_all)]
/// fn run_query(text: &str) {}
///
/// #[ust::instrument(db, count, err, ret, handle = span)]
/// fn count(text: &str) -> Result<u32, std::num::ParseIntError> {
///     ust::record!(span, len = text.len());
///     text.parse()
/// }
/// ```
///
/// `err` records an `Err` as the field `error`, through `Display`, and `ret` records the result as
/// `return`, through `Debug`. `err(Debug)` and `ret(Display)` choose the other. `handle = name`
/// gives the body a [`SpanHandle`].
///
/// Only the arguments that `fields` names are recorded. The span of an `#[async_trait]` method, or
/// of a function that returns an async block, lasts until that future ends. A `const fn` gets a
/// warning, and no span.
///
/// It expands to [`trace_span!`], so a crate that re-exports it must re-export that too.
/// `crate = path` says where that is, should the attribute not find it.
pub use ust_macros::instrument;

/// Makes a type a [`trait@Field`]: an enum without fields, whose variants are shown by name; a
/// newtype, which is recorded as what it wraps; or a struct that is `Sync`.
///
/// ```
/// #[derive(ust::Field)]
/// struct User {
///     id: u64,
///     #[ust(skip)]
///     password: String,
/// }
///
/// let user = User { id: 7, password: String::new() };
/// ust::trace_mark!(auth, login, user); // records the field `user.id`
/// ```
///
/// It expands to [`trace_mark!`], so a crate that re-exports it must re-export that too.
/// `#[ust(crate = path)]` says where that is, should the derive not find it.
pub use ust_macros::Field;

pub use crate::field::{Field, FieldType, Value};
pub use crate::flight_recorder::{FlightRecorder, FlightRecorderBuilder};
pub use crate::lists::{List, Strings};
pub use crate::marker::{Level, Marker, MarkerBuilder, MarkerError, MarkerInfo, markers};
pub use crate::probe::{Event, Phase, Probe, connect, connect_this_thread};
pub use crate::span::{Instrumented, Span, SpanHandle};
pub use crate::traceparent::{Traceparent, traceparent};

/// What the macros, and ust's other crates, expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use ust_macros::{mark, query, span, state};

    pub use crate::activity::{entered, left};
    pub use crate::argument::Argument;
    pub use crate::capture::*;
    pub use crate::composite::{Arguments, Borrowed, Members};
    pub use crate::formatted::{Formatted, debug, display};
    pub use crate::link::Link;
    pub use crate::live::exported::*;

    /// Tells the compiler that a branch is unlikely, as `std::hint::cold_path` does from Rust 1.95.
    #[cold]
    #[inline(always)]
    pub fn cold_path() {}
}
