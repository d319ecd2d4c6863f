//! Puts the events of packets that are still in memory in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::class::Classes;
use crate::event::{Decoder, Event, Frame};
use crate::packet::Packet;

#[derive(Debug, Default)]
pub struct Merger {
    decoder: Decoder,
    /// Each with its next event, in the order in which they came. That order breaks ties.
    packets: Vec<(Packet, Option<Frame>)>,
}

impl Merger {
    pub fn push(&mut self, classes: &Classes, packet: Packet) {
        self.decoder.learn(classes);
        let first = Frame::start(packet.first_ts()).next(packet.body(), &self.decoder.shapes);
        self.packets.push((packet, first));
    }

    /// Of the packets that it holds.
    pub fn bytes(&self) -> usize {
        self.packets.iter().map(|(packet, _)| packet.size()).sum()
    }

    /// Gives out the events up to `ts`, after which no earlier one is expected.
    pub fn release(&mut self, ts: u64, mut visit: impl FnMut(&Event<'_>)) {
        let shapes = &self.decoder.shapes;
        let due = |next: &Option<Frame>| Some(next.as_ref()?.ts).filter(|&next| next <= ts);
        let packets = self.packets.iter().enumerate();
        let mut waiting =
            BinaryHeap::from_iter(packets.filter_map(|(at, it)| Some(Reverse((due(&it.1)?, at)))));
        while let Some(mut earliest) = waiting.peek_mut() {
            let (packet, next) = &mut self.packets[earliest.0.1];
            if let Some(frame) = next.take() {
                frame.event(packet, shapes).inspect(|event| visit(event));
                *next = frame.next(packet.body(), shapes);
            }
            match due(next) {
                Some(ts) => earliest.0.0 = ts,
                None => _ = PeekMut::pop(earliest),
            }
        }
        self.packets.retain(|(_, next)| next.is_some());
    }
}
