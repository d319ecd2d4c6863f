//! Functions in the program that are called with its own events.

use std::fmt;

use ust_abi::catalog::{Field, Site};

use crate::argument::Argument;
use crate::field::Value;
use crate::live;

pub(crate) type Callback = dyn Fn(&Event<'_>) + Send + Sync;

/// Calls `callback`, on the marker's own thread, for each hit of the markers that fit `pattern`
/// (`channel/event`, with `*` wildcards), until the [`Probe`] is dropped.
///
/// ```
/// use std::sync::mpsc;
/// use ust::{Value, trace_mark};
///
/// let (sender, seen) = mpsc::channel();
/// let probe = ust::connect("db/*", move |event| {
///     sender.send(event.field("rows") == Some(Value::Signed(4))).unwrap();
/// });
/// trace_mark!(db, query, rows = 4);
/// probe.disconnect();
/// assert_eq!(seen.iter().collect::<Vec<_>>(), [true]);
/// ```
///
/// Unlike recording, calling a probe may allocate, so do not connect one to a marker in a signal
/// handler or an allocator. Where the tracer is off or disabled, no probe is ever called.
pub fn connect(pattern: &str, callback: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Probe {
    Probe(live::connect(ust_abi::pattern::normalize(pattern), std::sync::Arc::new(callback)))
}

/// As [`connect`], for the hits of the calling thread alone. Tests run side by side in one process,
/// and with this each sees only its own events.
pub fn connect_this_thread(
    pattern: &str,
    callback: impl Fn(&Event<'_>) + Send + Sync + 'static,
) -> Probe {
    let own = std::thread::current().id();
    connect(pattern, move |event| {
        if std::thread::current().id() == own {
            callback(event);
        }
    })
}

/// A connected callback.
#[derive(Debug)]
#[must_use = "a probe is disconnected when it is dropped"]
pub struct Probe(u64);

impl Probe {
    /// Calls that have begun on other threads run to their end.
    pub fn disconnect(self) {}
}

impl Drop for Probe {
    fn drop(&mut self) {
        live::disconnect(self.0);
    }
}

/// Whether an event stands alone or belongs to a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// From [`trace_mark!`](crate::trace_mark).
    Instant,
    /// A span begins.
    Begin,
    /// A span ends. This event has no fields.
    End,
    /// [`record!`](crate::record) adds fields to a span.
    Record,
}

/// One hit of a marker.
pub struct Event<'a> {
    pub(crate) site: &'a Site,
    /// The site's own, unless they are late.
    pub(crate) fields: &'a [Field],
    pub(crate) phase: Phase,
    pub(crate) span_id: u64,
    pub(crate) parent_id: u64,
    pub(crate) arguments: &'a [Argument<'a>],
}

impl<'a> Event<'a> {
    /// `channel/event`.
    pub fn name(&self) -> &'a str {
        &self.site.name
    }

    /// Whether it begins or ends a span.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The span that it begins, ends or adds to.
    pub fn span_id(&self) -> Option<u64> {
        Some(self.span_id).filter(|&id| id != 0)
    }

    /// The span that encloses an instant or a beginning.
    pub fn parent_id(&self) -> Option<u64> {
        Some(self.parent_id).filter(|&id| id != 0)
    }

    /// Each field's name and value.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let absent = self.arguments.get(self.fields.len()).map_or(0, Argument::word);
        self.fields.iter().zip(self.arguments).enumerate().map(move |(at, (field, argument))| {
            let is_absent = field.is_optional && absent >> at & 1 == 1;
            (field.name.as_str(), if is_absent { Value::None } else { argument.value(field) })
        })
    }

    /// The value of the field `name`.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.fields().find(|field| field.0 == name).map(|field| field.1)
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} ", self.name(), self.phase)?;
        f.debug_map().entries(self.fields()).finish()
    }
}
