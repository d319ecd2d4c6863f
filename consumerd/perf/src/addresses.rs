//! Names the code addresses that markers record: the `ip` context, instrumented functions, and the
//! callers of `malloc`.

use foldhash::HashMap;
use ust_abi::preload::code_field;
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
        // When each address was first and last seen. Most occur thousands of times.
        let mut seen = HashMap::<u64, [u64; 2]>::default();
        for_each_address(classes, packet, |address, ts| {
            seen.entry(address).or_insert([ts; 2])[1] = ts;
        });
        if seen.is_empty() {
            return;
        }
        let Some(timeline) = &mut *lock(&self.0) else { return };
        let mut name = |address, ts| timeline.name_address(packet.origin().pid, address, ts);
        seen.retain(|&address, &mut [first, last]| name(address, first) != name(address, last));
        // The code at these has been replaced meanwhile, perhaps more than once.
        if !seen.is_empty() {
            for_each_address(classes, packet, |address, ts| {
                if seen.contains_key(&address) {
                    name(address, ts);
                }
            });
        }
    }
}

/// `visit` is also given the event's time.
fn for_each_address(classes: &Classes, packet: &Packet, mut visit: impl FnMut(u64, u64)) {
    // By class: which of its fields holds an address, if any.
    let mut fields = HashMap::default();
    let position = |event: &Event| {
        let name = code_field(&event.class.name)?;
        event.class.fields.iter().position(|field| field.name == name)
    };
    for event in Decoder::default().events(classes, packet) {
        let field = *fields.entry(event.class_index).or_insert_with(|| position(&event));
        if let Some((_, Value::Pointer(address))) = field.and_then(|at| event.values().nth(at)) {
            visit(address, event.ts);
        }
        if let Some((_, address)) = event.context().find(|(name, _)| *name == "ip") {
            visit(address, event.ts);
        }
    }
}
