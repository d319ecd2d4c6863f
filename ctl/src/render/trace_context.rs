//! The facts of a trace that are printed with each of its events.

use ust_ctf::Event;
use ust_ctf::journal::Header;

use super::{json, value};

#[derive(Clone, Debug)]
pub struct TraceContext {
    pub(super) host: Vec<u8>,
    pub(super) host_json: Vec<u8>,
    epoch_offset_ns: i64,
    /// The wall-clock time that a line of text shows as 0.
    pub zero_wall_ns: i64,
    /// Whether a line of text names the host.
    pub names_host: bool,
    /// Tells apart the processes of different recordings.
    pub recording: u32,
}

impl TraceContext {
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

    pub(super) fn wall_ns(&self, event: &Event) -> i64 {
        self.epoch_offset_ns.wrapping_add_unsigned(event.ts)
    }
}
