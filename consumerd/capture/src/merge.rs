//! Puts the events of packets that are still in memory in time order.

use std::ops::Range;
use std::sync::Arc;

use ust_ctf::{Class, Classes, Decoder, Event, Packet};

struct Held {
    ts: u64,
    pid: u32,
    tid: u32,
    cpu: Option<u32>,
    class_index: usize,
    size: usize,
    body: Range<usize>,
}

#[derive(Default)]
pub struct Merger {
    decoder: Decoder,
    classes: Vec<Arc<Class>>,
    held: Vec<Held>,
    bodies: Vec<u8>,
}

impl Merger {
    pub fn push(&mut self, classes: &Classes, packet: &Packet) {
        self.classes.extend(classes.since(self.classes.len()));
        for Event { ts, pid, tid, cpu, class_index, size, body, .. } in
            self.decoder.events(classes, packet)
        {
            let start = self.bodies.len();
            self.bodies.extend_from_slice(body);
            self.held.push(Held {
                ts,
                pid,
                tid,
                cpu,
                class_index,
                size,
                body: start..self.bodies.len(),
            });
        }
    }

    /// Gives out the events up to `ts`, after which no earlier one is expected.
    pub fn release<E>(
        &mut self,
        ts: u64,
        mut visit: impl FnMut(Event<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.held.sort_by_key(|held| held.ts);
        let due = self.held.partition_point(|held| held.ts <= ts);
        for Held { ts, pid, tid, cpu, class_index, size, body } in self.held.drain(..due) {
            let (class, body) = (&self.classes[class_index], &self.bodies[body]);
            visit(Event { ts, pid, tid, cpu, trace: 0, class, class_index, size, body })?;
        }
        let mut kept = Vec::new();
        for held in &mut self.held {
            kept.extend_from_slice(&self.bodies[held.body.clone()]);
            held.body = kept.len() - held.body.len()..kept.len();
        }
        self.bodies = kept;
        Ok(())
    }
}
