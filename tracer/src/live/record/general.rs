//! The general way: any hit, to each trace and probe that wants it, whatever state its ring is in.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use ust_abi::gate::Route;
use ust_abi::record::{HEAD_WORDS, Header, Role};
use ust_abi::ring::{OPENING_WORDS, Protocol, Refused, Ring, WhenFull};
use ust_abi::segment::{Base, Slot};
use ust_abi::spec::Mode;
use ust_abi::{limits, pattern, test_point};

use super::blocking::{Next, Patience};
use super::hit::{Audience, Hit};
use super::lanes::{self, Lookup};
use super::layout::{self, Record};
use super::writer::Writer;
use super::{context, pages, rseq, select, state};
use crate::argument::{Argument, MOST_ARGUMENTS};
use crate::live::{process, table};

/// A debugger's single steps abort every sequence. After this many, the shared ring takes the hit.
const RSEQ_ATTEMPTS: usize = 16;
const PREFIX_WORDS: usize = HEAD_WORDS + 2 + limits::CONTEXT;

/// Gives more fields to those who took a span's beginning. `site` is the span's.
#[inline(always)]
pub fn late(
    audience: Audience,
    site: Header,
    ip: usize,
    span: u64,
    fields_site: usize,
    arguments: &[Argument<'_>],
) {
    deliver(
        audience,
        Hit { role: Role::Late, span, fields_site, ..Hit::instant(site, ip, arguments) },
    );
}

/// Gives a hit to all who want it, and says who took it.
#[inline(always)]
pub fn deliver(audience: Audience, hit: Hit<'_>) -> Audience {
    // With the release in `Base::update_gate`.
    fence(Acquire);

    let Some(base) = process::base_for_writing() else { return Audience::NOBODY };
    match audience.gate.sole_route() {
        Some((slot, route)) => offer(&base.slots[slot], route, audience, &hit)
            .map_or(Audience::NOBODY, |first_lane| Audience::up_to(audience.gate, first_lane)),
        None => deliver_to_each(base, audience, hit),
    }
}

#[inline(never)]
fn deliver_to_each(base: &'static Base, audience: Audience, mut hit: Hit<'_>) -> Audience {
    let is_state = audience.gate.is_state() && hit.role == Role::Instant;
    if is_state && state::store(base, audience.gate, &hit) {
        hit.site = hit.site | Header::IN_STORE;
    }
    let mut took = Audience::up_to(audience.gate.with_state(false), 0);
    for (slot, route) in audience.gate.routes() {
        match offer(&base.slots[slot], route, audience, &hit) {
            Some(first_lane) => took.newest_trace = took.newest_trace.max(first_lane),
            None => took.gate = took.gate.with_route(slot, Route::Off),
        }
    }
    if audience.gate.has_probe() {
        let hit = hit.with_parent(true);
        table::call_probes(
            hit.record().header,
            [hit.span, hit.parent],
            hit.fields_site,
            hit.arguments,
        );
    }
    took
}

/// Gives a hit to the trace in one slot. If that takes it, gives the trace's first lane.
#[inline(always)]
fn offer(slot: &'static Slot, route: Route, audience: Audience, hit: &Hit<'_>) -> Option<u32> {
    let first_lane = Some(slot.first_lane.load(Relaxed)).filter(|&it| audience.includes(it))?;
    match lanes::lookup(slot, first_lane) {
        Lookup::Mapped(view) => {
            let lane = select::lane(&view.area, route, hit)? as u32;
            let writer = Writer { view, first_lane, lane };
            // Copies, so that the caller's hit can stay in registers.
            match select::redacted_fields(&view.area, route, hit) {
                0 => writer.write(&{ *hit }),
                fields => writer.write_redacted(&{ *hit }, fields),
            }
        }
        Lookup::Unreachable => _ = slot.unreached.fetch_add(1, Relaxed),
        Lookup::Gone => return None,
    }
    Some(first_lane)
}

enum Attempt {
    Written,
    Refused(Refused),
    /// The thread was preempted or moved, or has just entered a sub-buffer.
    Again,
}

impl Writer {
    /// Records the hit, or counts it as dropped.
    #[inline(never)]
    fn write(self, hit: &Hit<'_>) {
        let hit = hit.with_parent(lanes::parents_are_named());
        let (record, lane) = (hit.record(), lanes::by_number(self.first_lane, self.lane));
        let is_done = self.area().settings.context().next().is_none()
            && (rseq::write_record::<false>(lane, &record) || self.write_portably(&record));
        if !is_done {
            self.write_with_context(&hit, record);
        }
    }

    /// `fields` has a bit for each field whose value must not reach the ring.
    #[inline(never)]
    fn write_redacted(self, hit: &Hit<'_>, fields: u64) {
        let mut kept = [Argument::scalar(0); MOST_ARGUMENTS];
        let is_redacted = |at: u32| fields.unbounded_shr(at) & 1 == 1;
        let secrets = hit.arguments.iter().zip(0..).filter(|it| is_redacted(it.1));
        let secrets = secrets.filter_map(|(argument, _)| argument.as_text());
        for ((kept, &whole), at) in kept.iter_mut().zip(hit.arguments).zip(0..) {
            *kept = match whole.as_text() {
                _ if is_redacted(at) => whole.blank(),
                Some(text) if secrets.clone().any(|secret| pattern::repeats(secret, text)) => {
                    Argument::text(pattern::REDACTED.as_bytes())
                }
                _ => whole,
            };
        }
        let arguments = &kept[..hit.arguments.len().min(MOST_ARGUMENTS)];
        self.write(&Hit { arguments, field_words: layout::field_words(arguments), ..*hit });
    }

    #[inline(never)]
    fn write_with_context(self, hit: &Hit<'_>, mut record: Record<'_>) {
        let (mut context, mut count) = ([0; limits::CONTEXT], 0);
        for (place, wanted) in context.iter_mut().zip(self.area().settings.context()) {
            *place = context::read(wanted, hit);
            count += 1;
        }
        if count > 0 {
            (record.header, record.words) = (record.header | Header::CONTEXT, record.words + count);
        }
        match self.ring(0).max_record_words() {
            most if record.words > most => self.write_cut(record, &context[..count], most),
            _ => self.retry_write(&record, &context[..count]),
        }
    }

    /// Cuts the longest strings and slices, all to one length, until the record fits.
    #[cold]
    #[inline(never)]
    fn write_cut(self, record: Record<'_>, context: &[u64], most_words: usize) {
        let prefix_words = HEAD_WORDS + record.id_count + context.len();
        let limit = layout::tail_limit(record.arguments, most_words - prefix_words);
        let mut cut = [Argument::scalar(0); MOST_ARGUMENTS];
        for (cut, whole) in cut.iter_mut().zip(record.arguments) {
            *cut = whole.cut(limit);
        }
        let arguments = &cut[..record.arguments.len().min(MOST_ARGUMENTS)];
        let words = prefix_words + layout::field_words(arguments);
        self.retry_write(&Record { arguments, words, ..record }, context);
    }

    /// Tries until the record is written or counted.
    #[inline(never)]
    fn retry_write(self, record: &Record<'_>, context: &[u64]) {
        let (mode, shared) = (self.area().settings.mode(), self.area().ring_count() - 1);
        let (mut aborts, mut patience) = (0, Patience::default());
        loop {
            let index =
                if aborts < RSEQ_ATTEMPTS { shared.min(rseq::cpu() as usize) } else { shared };
            let ring = self.ring(index);
            pages::extend(self.area(), &ring, record.words);
            let attempt = match ring.protocol {
                Protocol::Rseq => self.by_rseq(&ring, index as u32, record, context),
                Protocol::Portable => self.by_reservation(&ring, index, record, context),
            };
            match (attempt, mode) {
                (Attempt::Written, _) => return,
                (Attempt::Again, _) => aborts += 1,
                // A preempted writer holds the oldest sub-buffer, and the newest events matter most.
                (Attempt::Refused(Refused::Full), Mode::Overwrite) if index != shared => {
                    aborts = RSEQ_ATTEMPTS
                }
                (Attempt::Refused(why), Mode::Block) => {
                    match patience.wait(self, &ring, index, why) {
                        Next::TryAgain => aborts = 0,
                        Next::Drop => return self.count_drop(index, record, why),
                        Next::Leave => return,
                    }
                }
                (Attempt::Refused(why), _) => return self.count_drop(index, record, why),
            }
        }
    }

    fn count_drop(self, ring: usize, record: &Record<'_>, why: Refused) {
        // The marker's own counter may need a page too, unless `pages::prepare` has seen to that.
        if why == Refused::NoMemory && !self.area().settings.is_memory_tight() {
            self.slot().unreached.fetch_add(1, Relaxed);
        } else {
            self.count_as_dropped(ring, record.header.site());
        }
    }

    #[inline(always)]
    fn by_rseq(self, ring: &Ring<'_>, cpu: u32, record: &Record<'_>, context: &[u64]) -> Attempt {
        let head = ring.head();
        let (room, bytes) = (ring.room(head), record.words as u64 * 8);
        if bytes <= room {
            let (mut prefix, mut len) = ([0; PREFIX_WORDS], 0);
            let head_words = [record.complete_header(rseq::tid()), self.now()];
            let words =
                head_words.iter().chain(record.ids.iter().take(record.id_count)).chain(context);
            for (place, &word) in prefix.iter_mut().zip(words) {
                *place = word;
                len += 1;
            }
            let place = head..head.wrapping_add(bytes);
            // SAFETY: the record ends within the sub-buffer, and so within the ring.
            let written =
                unsafe { rseq::write(ring, cpu, place, &prefix[..len], record.arguments) };
            return if written { Attempt::Written } else { Attempt::Again };
        }
        let boundary = head.wrapping_add(room);
        if self.when_full() == WhenFull::Refuse && !ring.is_free(boundary) {
            let is_current = ring.head() == head;
            return if is_current { Attempt::Refused(Refused::Full) } else { Attempt::Again };
        }
        if !pages::obtain(self.area(), ring, boundary) {
            return Attempt::Refused(Refused::NoMemory);
        }
        test_point::reach("writer-entering");
        let opened = boundary.wrapping_add(OPENING_WORDS as u64 * 8);
        // SAFETY: `retry_write` comes here only with an rseq ring.
        if unsafe { rseq::enter(ring, cpu, head, boundary, opened) } {
            self.entered(ring, boundary);
        }
        Attempt::Again
    }

    fn by_reservation(
        self,
        ring: &Ring<'_>,
        index: usize,
        record: &Record<'_>,
        context: &[u64],
    ) -> Attempt {
        let has_pages = |boundary| pages::obtain(self.area(), ring, boundary);
        let reserve = |announce: &dyn Fn(u64)| {
            ring.reserve(record.words, self.when_full(), has_pages, announce, || self.now())
        };
        match self.fill(index, record, context, reserve) {
            Ok(entered) => {
                if let Some(boundary) = entered {
                    self.entered(ring, boundary);
                }
                Attempt::Written
            }
            Err(why) => Attempt::Refused(why),
        }
    }
}
