//! Events and figures as text and JSON. Nothing that a traced program wrote can control a terminal.

mod append;
pub mod json;
mod line;
mod per_class;
mod printf;
pub mod progress;
mod record;
pub mod sampling;
pub mod style;
pub mod table;
mod trace_context;
pub mod units;
pub mod value;

use ust_ctf::{Event, Outcome, Role};
use ust_requests::Tracked;

pub use self::line::Lines;
pub use self::record::Records;
use self::style::Palette;
pub use self::trace_context::TraceContext;

/// For the end of a span that has not gone well.
#[inline]
fn bad_outcome(event: &Event, tracked: &Tracked) -> Option<Outcome> {
    let outcome = || tracked.ended.map_or_else(|| Outcome::Ok.after(event), |ended| ended.outcome);
    (event.class.role == Role::End).then(outcome).filter(|&outcome| outcome != Outcome::Ok)
}

/// The fields that are shown. An end has only its outcome, which is shown apart.
fn shown_fields(class: &ust_ctf::Class) -> &[ust_ctf::Field] {
    if class.role == Role::End { &[] } else { &class.fields }
}

/// Turns events into the lines of `view` and `tail`.
#[derive(Debug)]
pub enum Renderer {
    Text(Lines),
    Json(Records),
}

impl Renderer {
    /// Text is coloured if standard output is a terminal.
    pub fn for_stdout(json: bool) -> Self {
        if json {
            Self::Json(Records::default())
        } else {
            Self::Text(Lines::new(Palette::stdout()))
        }
    }

    /// Adds a function's name to the line that `out` ends with.
    pub fn add_function(&self, function: &str, out: &mut Vec<u8>) {
        out.pop();
        match self {
            Self::Text(_) => {
                out.extend_from_slice(b" in ");
                value::push_plain(out, function);
            }
            Self::Json(_) => {
                out.pop();
                out.extend_from_slice(b",\"function\":");
                json::push_string(out, function);
                out.push(b'}');
            }
        }
        out.push(b'\n');
    }

    /// Appends the event's line, with its end.
    #[inline]
    pub fn line(
        &mut self,
        event: &Event,
        tracked: &Tracked,
        trace_context: &TraceContext,
        out: &mut Vec<u8>,
    ) {
        match self {
            Self::Text(lines) => lines.push(event, tracked, trace_context, out),
            Self::Json(records) => records.push(event, tracked, trace_context, out),
        }
        out.push(b'\n');
    }
}
