//! Keeps the last few seconds' samples or waits in memory, and ranks their functions.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use ust_analysis::Kind;
use ust_analysis::profile::{FunctionId, Functions, Weights};
use ust_analysis::stack::stack_of;
use ust_analysis::weighing::Basis;
use ust_ctf::account::{Gap, Update};
use ust_ctf::journal::{Entry, Sampling};
use ust_ctf::{Classes, Decoder, Packet, Source};

use super::{WINDOW, lock};
use crate::profile::Weighing;

/// The weight of each stack of location ids.
type Stacks = HashMap<Vec<u32>, u64>;

/// What the sampler has sent since it was last asked.
#[derive(Default)]
pub struct SampleSink {
    basis: Basis,
    classes: Classes,
    pending: Mutex<(Decoder, Pending)>,
}

#[derive(Default)]
struct Pending {
    stacks: Stacks,
    entries: Vec<Entry>,
    updates: Vec<Update>,
}

impl SampleSink {
    pub fn new(basis: Basis) -> Self {
        Self { basis, ..Self::default() }
    }
}

impl ust_ctf::Sink for SampleSink {
    fn classes(&self) -> &Classes {
        &self.classes
    }

    fn note(&self, entry: Entry) {
        if matches!(entry, Entry::Location { .. } | Entry::Sampling(_)) {
            lock(&self.pending).1.entries.push(entry);
        }
    }

    fn account(&self, update: Update) {
        lock(&self.pending).1.updates.push(update);
    }

    fn append(&self, packet: &mut Packet) -> bool {
        let (decoder, pending) = &mut *lock(&self.pending);
        for event in decoder.events(&self.classes, packet) {
            if let Some(weight) = self.basis.weight(Kind::of(event.class), &event) {
                *pending.stacks.entry(stack_of(&event).collect()).or_default() += weight;
            }
        }
        true
    }

    fn close(&self, _: Source) {}
}

#[derive(Default)]
pub struct Hotspots {
    pub weighing: Weighing,
    pub functions: Functions,
    /// Since the start, as are the sampling's counts.
    pub lost: u64,
    pub sampling: Option<Sampling>,
    /// The latest.
    pub warning: Option<String>,
    frames: HashMap<u32, Vec<FunctionId>>,
    /// An entry for each tick, oldest first.
    window: VecDeque<Stacks>,
}

impl Hotspots {
    pub fn new(weighing: Weighing) -> Self {
        Self { weighing, ..Self::default() }
    }

    /// Moves the window on by one tick.
    pub fn tick(&mut self, samples: &SampleSink) {
        let Pending { stacks, entries, updates } = std::mem::take(&mut lock(&samples.pending).1);
        if self.window.len() == WINDOW {
            self.window.pop_front();
        }
        self.window.push_back(stacks);
        for entry in entries {
            match entry {
                Entry::Location { id, location } => {
                    self.frames.insert(id, self.functions.at(Some(&location)));
                }
                Entry::Sampling(sampling) => self.sampling = Some(sampling),
                _ => {}
            }
        }
        for update in updates {
            match update {
                Update::Lost { events, .. } => self.lost += events,
                Update::Warning(text) | Update::Gap(Gap { reason: text, .. }) => {
                    self.warning = Some(text)
                }
                _ => {}
            }
        }
    }

    /// The window's samples, and how many more are waiting for their names.
    pub fn weigh(&self, inlined: bool) -> (Weights, u64) {
        let (mut weights, mut waiting) = (Weights::default(), 0);
        for (locations, &count) in self.window.iter().flatten() {
            let frames = locations.iter().map(|id| self.frames.get(id).map(Vec::as_slice));
            match frames.collect::<Option<Vec<_>>>() {
                Some(frames) => weights.add(
                    &self.functions,
                    &frames.concat(),
                    count,
                    self.weighing.charge(inlined),
                ),
                None => waiting += count,
            }
        }
        (weights, waiting)
    }
}
