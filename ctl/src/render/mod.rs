//! Events and figures as text and JSON. Whatever a traced program wrote stays text.

pub mod json;
mod line;
mod printf;
mod record;
pub mod style;
pub mod table;
pub mod units;
pub mod value;

use std::sync::Arc;

use ust_ctf::journal::Header;
use ust_ctf::{Class, Event};

pub use self::line::Lines;
pub use self::record::Records;
use self::style::Palette;

/// What an event's line needs from the trace around it.
#[derive(Clone, Debug)]
pub struct Backdrop {
    host: Vec<u8>,
    host_json: Vec<u8>,
    epoch_offset_ns: i64,
    /// The wall-clock time that a line of text shows as 0.
    pub zero_wall_ns: i64,
    /// Whether a line of text names the host.
    pub names_host: bool,
    /// Tells apart the processes of different recordings.
    pub recording: u32,
}

impl Backdrop {
    /// For the events of one recording, which began at `start_ts`.
    pub fn new(host: &str, epoch_offset_ns: i64, start_ts: u64) -> Self {
        let (mut plain, mut host_json) = (Vec::new(), Vec::new());
        value::push_plain(&mut plain, host);
        json::push_string(&mut host_json, host);
        let zero_wall_ns = epoch_offset_ns.wrapping_add_unsigned(start_ts);
        Self {
            host: plain,
            host_json,
            epoch_offset_ns,
            zero_wall_ns,
            names_host: false,
            recording: 0,
        }
    }

    pub fn of(header: &Header) -> Self {
        Self::new(&header.host, header.epoch_offset_ns, header.start_ts)
    }

    fn wall_ns(&self, event: &Event) -> i64 {
        self.epoch_offset_ns.wrapping_add_unsigned(event.ts)
    }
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

    /// Appends the event's line, with its end.
    #[inline]
    pub fn line(&mut self, event: &Event, backdrop: &Backdrop, out: &mut Vec<u8>) {
        match self {
            Self::Text(lines) => lines.push(event, backdrop, out),
            Self::Json(records) => records.push(event, backdrop, out),
        }
        out.push(b'\n');
    }
}

/// What is worked out once for all the events of a class.
#[derive(Debug)]
struct PerClass<T>(Vec<Option<(Arc<Class>, T)>>);

impl<T> Default for PerClass<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerClass<T> {
    #[inline]
    fn get(&mut self, event: &Event, prepare: impl FnOnce(&Class) -> T) -> &T {
        if self.0.len() <= event.class_index {
            self.0.resize_with(event.class_index + 1, || None);
        }
        let slot = &mut self.0[event.class_index];
        // Two decoders may give one index to different classes.
        slot.take_if(|(class, _)| !Arc::ptr_eq(class, event.class));
        &slot.get_or_insert_with(|| (Arc::clone(event.class), prepare(event.class))).1
    }
}

#[inline]
fn push_integer(out: &mut Vec<u8>, integer: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

fn push_display(out: &mut Vec<u8>, value: impl std::fmt::Display) {
    std::io::Write::write_fmt(out, format_args!("{value}")).expect("a vector takes any bytes");
}
