//! Turns a ring's records into a packet, believing nothing that it has not checked.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ust_abi::catalog::{Kind, Scalar, Site};
use ust_abi::record::{HEAD_WORDS, Header, Role, Tail};
use ust_abi::ring::Piece;
use ust_control::{Segment, procfs};
use ust_ctf::account::Update;
use ust_ctf::journal::Entry;
use ust_ctf::{Class, ClassId, Classes, Packet, Sink};
use zerocopy::IntoBytes;

use crate::catalogs::{CatalogCopy, Catalogs};
use crate::layouts::{Layout, Layouts};
use crate::process_clock::ProcessClock;
use crate::ring_clock::{RingClock, records};
use crate::rings::Rings;
use crate::timeline::Timeline;

/// The names of so many threads are remembered. After that they are looked up again.
const THREADS: usize = 1 << 16;

/// What all the processes of one recording share.
#[derive(Clone)]
pub struct Tables {
    pub classes: Arc<Classes>,
    pub timeline: Arc<Timeline>,
    pub catalogs: Arc<Catalogs>,
    has_reported_wall_clock: Arc<AtomicBool>,
}

impl Tables {
    pub fn new(classes: Arc<Classes>, timeline: Timeline) -> Self {
        let (catalogs, has_reported_wall_clock) = Default::default();
        Self { classes, timeline: Arc::new(timeline), catalogs, has_reported_wall_clock }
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
    pub clock: ProcessClock,
    has_reported_estimates: bool,
    /// Shared with the translators that write to the same trace.
    pub has_reported_wall_clock: Arc<AtomicBool>,
    context: Vec<String>,
    layouts: Layouts,
    /// Makes span ids unique among the segments of a process.
    salt: u64,
    /// From a thread's id in the program to the one that we see.
    threads: HashMap<u32, u32>,
    last_thread: Option<(u32, u32)>,
    /// Leave out the markers that fit none of these.
    pub only: Option<Vec<String>>,
    /// Of the process and its threads. The sink has yet to be given them, as it has the warnings.
    names: Vec<Entry>,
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
            clock: ProcessClock::new(rings, &tables.timeline),
            has_reported_estimates: false,
            has_reported_wall_clock: Arc::clone(&tables.has_reported_wall_clock),
            context: settings.context().map(|value| value.name().to_owned()).collect(),
            layouts: Layouts::default(),
            salt: segment.key(),
            threads: HashMap::new(),
            last_thread: None,
            only: None,
            names: vec![Entry::Process { pid: segment.pid, name: segment.program() }],
            warnings: Vec::new(),
        }
    }

    /// Gives the sink the names and warnings that have come up since the last call.
    pub fn report_to(&mut self, sink: &dyn Sink) {
        self.names.drain(..).for_each(|entry| sink.note(entry));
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
            let cause = if timeline.is_of_this_boot() {
                "its clock jumped or changed its rate, as at a resume or a migration"
            } else {
                "its clock can no longer be read, as after a reboot"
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
                self.any_event(header, ts, body, packet).ok_or(Corrupt)?;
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
        let (_, tid) = self.last_thread.filter(|thread| thread.0 == header.tid())?;
        let layout = self.layouts.get(header)?;
        let (ids, fields) = body.split_at_checked(layout.extras)?;
        let widths = layout.widths.as_deref().filter(|widths| widths.len() == fields.len())?;
        let is_root = header.has(Header::PARENT) && ids.last() == Some(&0);
        let class = layout.classes[usize::from(header.has(Header::PARENT) && !is_root)][0]?;
        Some(Usual { class, tid, ids: ids.len() - usize::from(is_root), salt: self.salt, widths })
    }

    #[inline(never)]
    fn any_event(
        &mut self,
        header: Header,
        ts: u64,
        body: &[u64],
        packet: &mut Packet,
    ) -> Option<()> {
        let tid = match self.last_thread {
            Some((inner, outer)) if inner == header.tid() => outer,
            _ => self.thread(header.tid()),
        };
        if self.layouts.get(header).is_none() {
            self.learn(header)?;
        }
        let layout = self.layouts.get_mut(header)?;
        if !layout.wanted {
            return Some(());
        }
        let (mut extras, mut fields) = body.split_at_checked(layout.extras)?;
        let cut = if layout.has_tails {
            check_tails(&layout.kinds, fields)?
        } else {
            (fields.len() == layout.kinds.len()).then_some(0)?
        };
        let mut take = |present: bool| present.then(|| extras.split_off_first().copied()).flatten();
        let (span, parent) = (
            take(header.role() != Role::Instant),
            take(header.has(Header::PARENT)).filter(|&id| id != 0),
        );

        let class = match &mut layout.classes[usize::from(parent.is_some())][usize::from(cut != 0)]
        {
            Some(class) => *class,
            unknown => {
                let context =
                    if header.has(Header::CONTEXT) { self.context.clone() } else { Vec::new() };
                let class = Class {
                    has_parent: parent.is_some(),
                    truncated: cut != 0,
                    context,
                    ..class_of(&self.catalog.site(header.site())?, header.role())
                };
                *unknown.insert(self.classes.intern(class))
            }
        };
        packet.event(class, ts, tid);
        if layout.extras > 0 || cut != 0 {
            span.into_iter().chain(parent).for_each(|id| packet.word(id ^ self.salt));
            if cut != 0 {
                packet.word(cut);
            }
            extras.iter().for_each(|&context| packet.word(context));
        }
        for kind in &layout.kinds {
            let word = *fields.split_off_first()?;
            let mut tail =
                || Some(&fields.split_off(..Tail(word).words())?.as_bytes()[..Tail(word).bytes()]);
            match kind {
                Kind::Scalar(Scalar::U64) if layout.holds_span_id => packet.word(word ^ self.salt),
                Kind::Scalar(scalar) => packet.scalar(word, scalar.width()),
                Kind::Enum => packet.word(word),
                Kind::Char => packet.text(
                    char::from_u32(word as u32)
                        .unwrap_or('\u{FFFD}')
                        .encode_utf8(&mut [0; 4])
                        .as_bytes(),
                ),
                Kind::Text => packet.text(tail()?),
                Kind::List(element) => packet.list(tail()?, element.width()),
            }
        }
        Some(())
    }

    #[cold]
    fn learn(&mut self, header: Header) -> Option<()> {
        let site = self.catalog.site(header.site())?;
        self.warnings.extend(self.catalog.new_warning(&site));
        let fields = site.fields.iter().filter(|_| header.role() != Role::End);
        let kinds: Box<[Kind]> = fields.map(|field| field.kind).collect();
        let context = if header.has(Header::CONTEXT) { self.context.len() } else { 0 };
        let extras = usize::from(header.role() != Role::Instant)
            + usize::from(header.has(Header::PARENT))
            + context;
        let fits =
            |pattern: &String| ust_abi::pattern::glob(pattern.as_bytes(), site.name.as_bytes());
        let wanted = self.only.as_ref().is_none_or(|patterns| patterns.iter().any(fits));
        let has_tails = kinds.iter().any(|kind| kind.has_tail());
        let width = |kind: &Kind| match kind {
            Kind::Scalar(scalar) => Some(scalar.width() as u8),
            Kind::Enum => Some(8),
            Kind::Char | Kind::Text | Kind::List(_) => None,
        };
        let holds_span_id = ust_abi::pattern::is_internal(site.name.as_bytes())
            && matches!(&site.fields[..], [only] if only.name == "span");
        let widths = kinds
            .iter()
            .map(width)
            .collect::<Option<_>>()
            .filter(|_| context == 0 && !holds_span_id);

        self.layouts.insert(Layout {
            header: header.layout(),
            kinds,
            extras,
            has_tails,
            holds_span_id,
            wanted,
            widths,
            classes: Default::default(),
        });
        Some(())
    }

    fn thread(&mut self, inner: u32) -> u32 {
        let outer = self.threads.get(&inner).copied().unwrap_or_else(|| self.meet_thread(inner));
        self.last_thread = Some((inner, outer));
        outer
    }

    /// A thread of another PID namespace that has exited already keeps the id that it had there.
    #[cold]
    fn meet_thread(&mut self, inner: u32) -> u32 {
        let (identity, pid) = (&self.segment.identity, self.segment.pid);
        let tid = if inner == identity.pid || inner == identity.stale_tid {
            pid
        } else if pid == identity.pid {
            inner
        } else {
            procfs::threads(pid)
                .find(|&tid| procfs::inner_tid(pid, tid) == Some(inner))
                .unwrap_or(inner)
        };
        if let Some(name) = procfs::thread_name(pid, tid)
            .filter(|_| self.only.is_none() && self.segment.is_in_use())
        {
            self.names.push(Entry::Thread { pid, tid, name });
        }
        if self.threads.len() == THREADS {
            self.threads.clear();
        }
        self.threads.insert(inner, tid);
        tid
    }
}

/// The mask of the fields that were cut, if the words are exactly the fields.
fn check_tails(kinds: &[Kind], mut words: &[u64]) -> Option<u64> {
    let mut cut = 0;
    for (index, kind) in kinds.iter().enumerate() {
        let tail = Tail(*words.split_off_first()?);
        if kind.has_tail() {
            words = words.get(tail.words()..)?;
            cut |= u64::from(tail.is_cut()) << index;
        }
    }
    words.is_empty().then_some(cut)
}

fn class_of(site: &Site, role: Role) -> Class {
    let field = |field: &ust_abi::catalog::Field| ust_ctf::Field {
        name: field.name.clone(),
        ty: match field.kind {
            Kind::Scalar(scalar) => ust_ctf::Type::Scalar(stored(scalar)),
            Kind::Char | Kind::Text => ust_ctf::Type::Text,
            Kind::Enum => ust_ctf::Type::Enum(field.labels.clone()),
            Kind::List(element) => ust_ctf::Type::List(stored(element)),
        },
    };
    Class {
        name: site.name.clone(),
        role: match role {
            Role::Begin => ust_ctf::Role::Begin,
            Role::End => ust_ctf::Role::End,
            Role::Instant | Role::Padding => ust_ctf::Role::Instant,
        },
        fields: site.fields.iter().filter(|_| role != Role::End).map(field).collect(),
        format: site.format.clone().filter(|_| role != Role::End),
        file: site.file.clone(),
        line: site.line,
        level: site.level_name().map(str::to_owned),
        ..Class::default()
    }
}

/// The ring's types and the file's are two lists, so that either format can change alone.
fn stored(scalar: Scalar) -> ust_ctf::Scalar {
    macro_rules! same_names {
        ($($name:ident)+) => { match scalar { $(Scalar::$name => ust_ctf::Scalar::$name,)+ } };
    }
    same_names!(U8 U16 U32 U64 I8 I16 I32 I64 F32 F64 Bool Pointer Duration)
}
