//! Turns a ring's records into a packet, believing nothing that it has not checked.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ust_abi::catalog::Site;
use ust_abi::record::{Ending, HEAD_WORDS, Header, Role};
use ust_abi::ring::Piece;
use ust_abi::spec::Spec;
use ust_control::Segment;
use ust_ctf::account::Update;
use ust_ctf::{Class, ClassId, Classes, Outcome, Packet, Sink};

use crate::catalogs::{CatalogCopy, Catalogs};
use crate::fields::{Fields, stored_field};
use crate::layouts::{Layout, Layouts};
use crate::process_clock::ProcessClock;
use crate::ring_clock::{RingClock, records};
use crate::rings::Rings;
use crate::threads::{NameSource, Threads};
use crate::timeline::Timeline;

/// What all the processes of one recording share.
#[derive(Clone)]
pub struct Tables {
    pub classes: Arc<Classes>,
    pub timeline: Arc<Timeline>,
    pub catalogs: Arc<Catalogs>,
    /// Knows more than `/proc` does, if the recording has one.
    pub thread_names: Arc<OnceLock<NameSource>>,
    /// For its level and its redacted fields, which a program of version 1 does not know of.
    spec: Arc<Spec>,
    has_reported_wall_clock: Arc<AtomicBool>,
}

impl Tables {
    pub fn new(spec: &Spec, classes: Arc<Classes>, timeline: Timeline) -> Self {
        let (catalogs, thread_names, has_reported_wall_clock) = Default::default();
        let (spec, timeline) = (Arc::new(spec.clone()), Arc::new(timeline));
        Self { classes, timeline, catalogs, thread_names, spec, has_reported_wall_clock }
    }
}

/// How to encode a record that needs no further check.
struct Usual<'a> {
    class: ClassId,
    tid: u32,
    /// How many of the first words are span ids.
    ids: usize,
    salt: u64,
    widths: &'a [u8],
}

impl Usual<'_> {
    #[inline(always)]
    fn add(&self, ts: u64, body: &[u64], packet: &mut Packet) {
        packet.event(self.class, ts, self.tid);
        body[..self.ids].iter().for_each(|id| packet.word(id ^ self.salt));
        packet.scalars(&body[body.len() - self.widths.len()..], self.widths);
    }
}

pub struct Translator {
    segment: Arc<Segment>,
    pub catalog: CatalogCopy,
    classes: Arc<Classes>,
    spec: Arc<Spec>,
    pub clock: ProcessClock,
    has_reported_estimates: bool,
    /// Shared with the translators that write to the same trace.
    pub has_reported_wall_clock: Arc<AtomicBool>,
    context: Vec<String>,
    layouts: Layouts,
    /// Makes span ids unique among the segments of a process.
    salt: u64,
    pub threads: Threads,
    /// Leave out the markers that fit none of these.
    pub only: Option<Vec<String>>,
    /// If the events that the state store has too are left out, how many have been.
    pub passed_over_state_events: Option<u64>,
    /// The sink has yet to be given them.
    warnings: Vec<String>,
}

/// The rest of a piece is not records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

impl Translator {
    pub fn new(rings: &Arc<Rings>, tables: &Tables) -> Self {
        let (segment, settings) = (&rings.segment, rings.settings());
        Self {
            segment: Arc::clone(segment),
            catalog: CatalogCopy::new(segment, &tables.catalogs),
            classes: Arc::clone(&tables.classes),
            spec: Arc::clone(&tables.spec),
            clock: ProcessClock::new(rings, &tables.timeline),
            has_reported_estimates: false,
            has_reported_wall_clock: Arc::clone(&tables.has_reported_wall_clock),
            context: settings.context().map(|value| value.name().to_owned()).collect(),
            layouts: Layouts::default(),
            salt: segment.key(),
            threads: Threads::new(segment, &tables.thread_names),
            only: None,
            passed_over_state_events: None,
            warnings: Vec::new(),
        }
    }

    /// Gives the sink the names and warnings that have come up since the last call.
    pub fn report_to(&mut self, sink: &dyn Sink) {
        self.threads.entries.drain(..).for_each(|entry| sink.note(entry));
        self.warnings.drain(..).for_each(|text| sink.account(Update::Warning(text)));
    }

    /// Adds the records of a piece of `ring` to `packet`, as far as they make sense. `times` is that
    /// ring's, and was prepared after the piece was written.
    pub fn translate(
        &mut self,
        ring: usize,
        piece: &Piece,
        times: &mut RingClock,
        packet: &mut Packet,
    ) -> Result<(), Corrupt> {
        let (mut words, mut position) = (&piece.words[..], piece.records_start());
        let mut outcome = Ok(());
        // A checkpoint may fall within the piece. Each side of it has a window of its own.
        while !words.is_empty() && outcome.is_ok() {
            let (window, until) = self.clock.window(ring, position);
            let mut len = 0;
            if until < piece.end {
                for record in records(words) {
                    len += record.len();
                    position += 8 * (piece.mark_words + record.len()) as u64;
                    if position >= until {
                        break;
                    }
                }
            }
            let (stretch, rest) = words.split_at(if len == 0 { words.len() } else { len });
            outcome = self.translate_stretch(stretch, &window, times, packet);
            words = rest;
        }
        self.report_clocks(times);
        outcome
    }

    fn report_clocks(&mut self, times: &RingClock) {
        // A trigger's translator has no sink.
        if self.only.is_some() {
            return;
        }
        let (pid, timeline) = (self.segment.pid, &self.clock.timeline);
        if times.has_estimated && !std::mem::replace(&mut self.has_reported_estimates, true) {
            let cause = if timeline.is_of_this_boot() || self.clock.present().jumps > 0 {
                "its clock jumped or changed its rate, as at a resume or a migration"
            } else {
                "its clock can no longer be read, as after a reboot or on another machine"
            };
            self.warnings
                .push(format!("some events of process {pid} have estimated times: {cause}"));
        }
        if let Some(moved_ns) = timeline.wall_clock_move_ns()
            && !self.has_reported_wall_clock.swap(true, Relaxed)
        {
            self.warnings.push(format!(
                "the wall clock moved by {:+.0} s during the trace, as at a resume, and the trace's wall-clock times do not follow it",
                moved_ns as f64 / 1e9
            ));
        }
    }

    fn translate_stretch(
        &mut self,
        mut words: &[u64],
        window: &Range<u64>,
        times: &mut RingClock,
        packet: &mut Packet,
    ) -> Result<(), Corrupt> {
        let (clock, mut candidates) = (self.clock.clone(), Vec::new());
        let mut time_of = |record: &[u64]| {
            let reading = *record.get(1)?;
            let usual = times.usual_time(reading);
            Some(usual.unwrap_or_else(|| times.any_time(reading, window, &clock, &mut candidates)))
        };
        while let Some(header) =
            words.first().map(|&word| Header(word)).filter(|header| header.role() != Role::Padding)
        {
            let record = words.split_off(..header.words()).ok_or(Corrupt)?;
            let (ts, body) = (time_of(record).ok_or(Corrupt)?, &record[HEAD_WORDS..]);
            let Some(usual) = self.usual(header, body) else {
                match &mut self.passed_over_state_events {
                    Some(count) if header.has(Header::IN_STORE) => *count += 1,
                    _ => self.any_event(header, ts, body, packet).ok_or(Corrupt)?,
                }
                continue;
            };
            usual.add(ts, body, packet);
            // A burst of one marker from one thread is when the consumer is pressed hardest.
            while body.len() == usual.widths.len() && words.first() == Some(&header.0) {
                let record = words.split_off(..record.len()).ok_or(Corrupt)?;
                packet.event(usual.class, time_of(record).ok_or(Corrupt)?, usual.tid);
                packet.scalars(&record[HEAD_WORDS..], usual.widths);
            }
        }
        Ok(())
    }

    /// For an event of numbers, whose class and thread have been seen.
    #[inline(always)]
    fn usual(&self, header: Header, body: &[u64]) -> Option<Usual<'_>> {
        let (_, tid) = self.threads.last.filter(|thread| thread.0 == header.tid())?;
        let layout = self.layouts.get(header.site(), header)?;
        let (ids, fields) = body.split_at_checked(layout.extras)?;
        let widths = layout.widths.as_deref().filter(|widths| widths.len() == fields.len())?;
        let is_root = header.has(Header::PARENT) && ids.last() == Some(&0);
        let class = layout.classes[usize::from(header.has(Header::PARENT) && !is_root)][0]?;
        Some(Usual { class, tid, ids: ids.len() - usize::from(is_root), salt: self.salt, widths })
    }

    /// `None` if the record makes no sense.
    #[inline(never)]
    pub fn any_event(
        &mut self,
        header: Header,
        ts: u64,
        body: &[u64],
        packet: &mut Packet,
    ) -> Option<()> {
        let tid = self.threads.tid(header.tid());
        let is_late = header.role() == Role::Late;
        let fields_site =
            if is_late { usize::try_from(*body.get(1)?).ok()? } else { header.site() };
        if self.layouts.get(fields_site, header).is_none() {
            self.learn(fields_site, header)?;
        }
        let layout = self.layouts.get_mut(fields_site, header)?;
        if !layout.wanted {
            return Some(());
        }
        let (mut extras, fields) = body.split_at_checked(layout.extras)?;
        let cut = layout.fields.check(fields)?;
        let mut take = |present: bool| present.then(|| extras.split_off_first().copied()).flatten();
        let span = take(header.role() != Role::Instant);
        let parent = take(is_late || header.has(Header::PARENT)).filter(|&id| id != 0 && !is_late);

        let class = match &mut layout.classes[usize::from(parent.is_some())][usize::from(cut != 0)]
        {
            Some(class) => *class,
            unknown => {
                let context =
                    if header.has(Header::CONTEXT) { self.context.clone() } else { Vec::new() };
                let sites = [self.catalog.site(header.site())?, self.catalog.site(fields_site)?];
                let mut class = Class {
                    has_parent: parent.is_some(),
                    truncated: cut != 0,
                    context,
                    ..class_of(&sites, header)
                };
                class.redact(layout.fields.redacted);
                *unknown.insert(self.classes.intern(class))
            }
        };
        packet.event(class, ts, tid);
        span.into_iter().chain(parent).for_each(|id| packet.word(id ^ self.salt));
        if cut != 0 {
            packet.word(cut);
        }
        extras.iter().for_each(|&context| packet.word(context));
        layout.fields.encode(fields, self.salt, packet);
        if let Some(outcome) = outcome_of(header) {
            packet.word(outcome as u64);
        }
        Some(())
    }

    #[cold]
    fn learn(&mut self, fields_site: usize, header: Header) -> Option<()> {
        let (site, role) = (self.catalog.site(header.site())?, header.role());
        self.warnings.extend(self.catalog.new_warning(&site));
        let described = self.catalog.site(fields_site)?;
        let fields = match role {
            Role::End => Fields::default(),
            _ => Fields::of(&described, self.spec.redacted_fields(&described)),
        };
        let context = if header.has(Header::CONTEXT) { self.context.len() } else { 0 };
        let extras = usize::from(role != Role::Instant)
            + usize::from(role == Role::Late || header.has(Header::PARENT))
            + context;
        let fits =
            |pattern: &String| ust_abi::pattern::glob(pattern.as_bytes(), site.name.as_bytes());
        let wanted = self.only.as_ref().is_none_or(|patterns| patterns.iter().any(fits))
            && self.spec.admits_level_of(&site);
        let is_copied = context == 0
            && role != Role::Late
            && outcome_of(header).is_none()
            && !header.has(Header::IN_STORE);
        let widths = fields.widths().filter(|_| is_copied);
        let (header, classes) = (header.layout(), Default::default());
        self.layouts
            .insert(fields_site, Layout { header, fields, extras, wanted, widths, classes });
        Some(())
    }
}

/// For the end of a span that panicked or was cancelled.
fn outcome_of(header: Header) -> Option<Outcome> {
    match (header.role(), header.ending()) {
        (Role::End, Ending::Panicked) => Some(Outcome::Panicked),
        (Role::End, Ending::Cancelled) => Some(Outcome::Cancelled),
        _ => None,
    }
}

/// The two sites differ only for late fields, which have the name of their span.
fn class_of([site, described]: &[Site; 2], header: Header) -> Class {
    let role = match header.role() {
        Role::Begin => ust_ctf::Role::Begin,
        Role::End => ust_ctf::Role::End,
        Role::Late => ust_ctf::Role::Late,
        Role::Instant | Role::Padding => ust_ctf::Role::Instant,
    };
    let (fields, format) = match role {
        ust_ctf::Role::End => (Vec::from_iter(outcome_of(header).map(|_| Outcome::field())), None),
        _ => (described.fields.iter().map(stored_field).collect(), described.format.clone()),
    };
    Class {
        name: site.name.clone(),
        role,
        fields,
        format,
        file: described.file.clone(),
        line: described.line,
        level: site.level_name().map(str::to_owned),
        detached: site.is_detached && role == ust_ctf::Role::Begin,
        state: header.has(Header::IN_STORE),
        ..Class::default()
    }
}
