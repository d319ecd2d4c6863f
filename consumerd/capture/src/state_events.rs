//! Gives a trace the events of a process's [state store](ust_abi::state_store).
//!
//! A state marker's hit goes to the store, and to the rings of the traces that want it then. A trace
//! that is drained takes from the store what its rings were not offered. A snapshot takes all, and
//! passes over the copies in its rings, so that each event has one place in every snapshot.

use std::sync::atomic::Ordering::Relaxed;

use ust_abi::gate::Gate;
use ust_abi::record::{HEAD_WORDS, Header};
use ust_abi::ring::{Holes, Piece};
use ust_abi::spec::Anchor;
use ust_abi::state_store::{self, STAMP_WORDS, Stamp};
use ust_abi::{catalog, limits};
use ust_ctf::account::Update;
use ust_ctf::{Packet, Sink};

use crate::ring_clock::records;
use crate::rings::Rings;
use crate::translate::Translator;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    All,
    NotOffered,
}

/// How far the store has been read.
#[derive(Default)]
pub(crate) struct StateEvents {
    position: u64,
    last_ts: u64,
    /// How many the sink has taken.
    pub events: u64,
}

impl StateEvents {
    pub fn from(position: u64) -> Self {
        Self { position, ..Self::default() }
    }

    /// Gives the sink what the store has gained. What the sink refuses is offered again next time.
    pub fn pass(
        &mut self,
        rings: &Rings,
        translator: &mut Translator,
        sink: &dyn Sink,
        (wanted, holes): (Wanted, Holes),
    ) {
        let shared = &rings.segment.base().state_store;
        let head = shared.cursors.writer.head.load(Relaxed).min(state_store::BYTES as u64) & !7;
        let head = rings.segment.held_of(state_store::START, head);
        if head <= self.position {
            return;
        }
        let Ok(store) = rings.segment.state_store() else { return };
        let (inherited, mut piece) = (shared.inherited.load(Relaxed) & !7, Piece::default());
        while self.position < head {
            let is_inherited = self.position < inherited;
            // No thread of this process will fill a hole that it has inherited.
            let (end, holes) =
                if is_inherited { (head.min(inherited), Holes::Skip) } else { (head, holes) };
            store.ring().read(self.position, end, holes, &mut piece);
            let mut packet = Packet::new(rings.state_origin());
            packet.reset(rings.state_origin(), self.last_ts);
            packet.covers = piece.start..piece.end;
            translate(rings, translator, &piece, (wanted, is_inherited), &mut packet);
            translator.report_to(sink);
            if piece.end == self.position || (packet.events() > 0 && !sink.append(&mut packet)) {
                return;
            }
            self.events += u64::from(packet.events());
            (self.position, self.last_ts) = (piece.end, packet.last_ts());
        }
    }
}

fn translate(
    rings: &Rings,
    translator: &mut Translator,
    piece: &Piece,
    (wanted, is_inherited): (Wanted, bool),
    packet: &mut Packet,
) {
    let spec = rings.segment.base().spec(rings.slot_index).unwrap_or_default();
    for record in records(&piece.words) {
        let header = Header(record[0]);
        let (parent, rest) = record[HEAD_WORDS..]
            .split_at_checked(header.has(Header::PARENT).into())
            .unwrap_or_default();
        let Some((&stamp, fields)) = rest.split_first_chunk::<STAMP_WORDS>() else { continue };
        let stamp = Stamp::from_words(stamp);
        let was_offered = stamp.was_offered_to(rings.slot_index, rings.settings().first_lane);
        let entry = translator.catalog.update().entry(header.site()).unwrap_or_default();
        if (was_offered && wanted == Wanted::NotOffered) || spec.excludes(catalog::name(entry)) {
            continue;
        }
        let ts = translator.clock.time_of(Anchor { ticks: record[1], ns: stamp.ns });
        // The thread and the span of an inherited event are its parent process's.
        let (header, parent) = match is_inherited {
            true => (header.without(Header::PARENT).with_tid(rings.segment.identity.pid), &[][..]),
            false => (header, parent),
        };
        translator.any_event(header, ts, &[parent, fields].concat(), packet);
    }
}

/// Whether the store is full, and the trace gets the events of some state marker only from there.
pub(crate) fn relies_on_store(rings: &Rings, translator: &mut Translator) -> bool {
    let base = rings.segment.base();
    if base.state_store.refused.load(Relaxed) == 0 {
        return false;
    }
    let (spec, entries) =
        (base.spec(rings.slot_index).unwrap_or_default(), translator.catalog.update());
    let sites =
        base.gates.iter().enumerate().map_while(|(id, gate)| Some((entries.entry(id)?, gate)));
    let mut names =
        sites.filter(|it| Gate(it.1.load(Relaxed)).is_state()).map(|it| catalog::name(it.0));
    names.any(|name| spec.rule_for(name, false).is_none() && !spec.excludes(name))
}

/// Says so if the store has been too small.
pub(crate) fn report_refused(rings: &Rings, sink: &dyn Sink) {
    if rings.segment.base().state_store.refused.load(Relaxed) > 0 {
        let (pid, kib) = (rings.segment.pid, limits::STATE_BYTES >> 10);
        sink.account(Update::Warning(format!(
            "process {pid} has had more state events than it can keep ({kib} KiB, and a quarter of that for one site), so later ones may be missing"
        )));
    }
}
