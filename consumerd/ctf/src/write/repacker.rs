//! Writes a trace of events that come one at a time, in time order, as from another trace.

use foldhash::HashMap;

use super::Writer;
use crate::class::ClassId;
use crate::error::Error;
use crate::packet::{Origin, Packet, Producer};

/// The packets are written when they hold this many bytes together.
const HELD_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Repacker {
    pub writer: Writer,
    /// By process and CPU.
    packets: HashMap<(u32, Option<u32>), Packet>,
    held_bytes: usize,
    packets_begun: u64,
}

impl Repacker {
    /// The producer of no packet, for the account's counts. Each packet has one of its own.
    pub const COUNTER: Producer = Producer::from_key(0);

    pub fn new(writer: Writer) -> Self {
        Self { writer, packets: HashMap::default(), held_bytes: 0, packets_begun: 0 }
    }

    /// As [`Packet::try_event`], for an event of this process and CPU.
    pub fn add(
        &mut self,
        (pid, cpu): (u32, Option<u32>),
        (class, ts, tid): (ClassId, u64, u32),
        fill: impl FnOnce(&mut Packet),
    ) -> Result<bool, Error> {
        let packet = self.packets.entry((pid, cpu)).or_insert_with(|| {
            self.packets_begun += 1;
            let source = Producer::from_key(self.packets_begun).source(0);
            Packet::new(Origin { source, pid, cpu })
        });
        let before = packet.size();
        let fits = packet.try_event(class, ts, tid, fill);
        self.held_bytes += packet.size() - before;
        // Each packet has a head, and with many processes some would have little else.
        if self.held_bytes >= HELD_BYTES + 4096 * self.packets.len() {
            self.flush()?;
        }
        Ok(fits)
    }

    fn flush(&mut self) -> Result<(), Error> {
        let mut packets =
            Vec::from_iter(self.packets.drain().map(|it| it.1).filter(|it| it.events() > 0));
        packets.sort_by_key(|packet| (packet.first_ts(), packet.origin().source));
        for mut packet in packets {
            packet.covers = 0..packet.events().into();
            self.writer.append(&mut packet)?;
            self.writer.close(packet.origin().source);
            self.writer.forget(packet.origin().source);
        }
        self.held_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.flush()?;
        self.writer.finish()
    }
}
