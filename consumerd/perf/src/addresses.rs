//! Names the code addresses that markers record: the `ip` context, and instrumented functions.

use ust_ctf::{Classes, Decoder, Event, Packet, Value};

use crate::lock;
use crate::timeline::Shared;

/// Stores names in the journal, where
/// [`Journal::location_at`](ust_ctf::journal::Journal::location_at) finds them.
#[derive(Clone)]
pub struct Addresses(Shared);

impl Addresses {
    pub(crate) fn new(timeline: Shared) -> Self {
        Self(timeline)
    }

    /// Names the code that the packet's events point at, as it was at their times. Their process
    /// may have ended. A sink may call this on the sampler's own packets, which hold no such event.
    pub fn name_all(&self, classes: &Classes, packet: &Packet) {
        let mut decoder = Decoder::default();
        let events = decoder.events(classes, packet);
        let mut found =
            events.flat_map(|event| addresses(&event).map(move |at| (at, event.ts))).peekable();
        if found.peek().is_some()
            && let Some(timeline) = &mut *lock(&self.0)
        {
            found.for_each(|(address, ts)| timeline.name_address(packet.origin().pid, address, ts));
        }
    }
}

fn addresses(event: &Event) -> impl Iterator<Item = u64> + use<> {
    let site = event.context().find(|(name, _)| *name == "ip").map(|(_, address)| address);
    let is_call = matches!(&*event.class.name, "ust/func_entry" | "ust/func_exit");
    let function = match is_call.then(|| event.value("addr")) {
        Some(Some(Value::Pointer(address))) => Some(address),
        _ => None,
    };
    site.into_iter().chain(function)
}
