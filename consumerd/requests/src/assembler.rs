//! Holds the events of each request until it is over, in bounded memory.
//!
//! A request is over once none of its spans has been open for [`LINGER_NS`]. The wait is for work that
//! it has handed to another process, and that begins there only after the caller has ended.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use ust_abi::traceparent::TraceId;
use ust_ctf::{Event, Role};

use crate::event_log::{ClassTable, EventLog};
use crate::tracker::{Ended, RequestKey, Tracked};

pub const LINGER_NS: u64 = 1_000_000_000;
/// For all the requests that are held.
pub const MEMORY: usize = 256 << 20;
/// Requests whose spans have all ended may take so much of that. Beyond it, they linger less.
const LINGERING_MEMORY: usize = MEMORY / 4;
/// What a request takes beside its events.
const OVERHEAD: usize = 256;
/// At least so many of the latest requests that matched are remembered, in case more of them comes.
const REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// Nothing in it has matched.
    #[default]
    LeftOut,
    Kept,
    /// It had to make room before anything in it had matched.
    GivenUp,
}

/// A request that is over, or as much of one as there was room for.
pub struct Request<'a> {
    pub fate: Fate,
    pub trace_id: Option<TraceId>,
    /// No earlier part of it has been given out, and it is more than an event outside any span.
    pub is_new: bool,
    /// It has had a span open all through this time, or nearly.
    pub time: (u64, u64),
    log: &'a EventLog,
    classes: &'a ClassTable,
}

impl<'a> Request<'a> {
    /// In time order.
    pub fn events(&self) -> impl Iterator<Item = (Event<'a>, Option<Ended>)> + use<'a> {
        self.log.events(self.classes)
    }
}

#[derive(Default)]
struct Held {
    log: EventLog,
    fate: Fate,
    trace_id: Option<TraceId>,
    is_new: bool,
    open_spans: u32,
    time: (u64, u64),
    /// Which entry of the queue is its latest.
    ticket: u64,
}

/// Waits its turn in the queue.
enum Lingering {
    Request {
        key: RequestKey,
        ticket: u64,
        bytes: usize,
    },
    /// An event that stands for itself, and must not overtake earlier requests.
    Alone(Box<Held>),
}

#[derive(Default)]
pub struct Assembler {
    classes: ClassTable,
    held: HashMap<RequestKey, Held>,
    /// Each with the time at which it became idle.
    queue: VecDeque<(u64, Lingering)>,
    tickets: u64,
    bytes: usize,
    lingering_bytes: usize,
    /// The newer half is first.
    kept_lately: [HashSet<RequestKey>; 2],
}

impl Assembler {
    /// `now` is the event's time, on a scale that all events share. Returns the event's fate if it is
    /// not held.
    #[inline]
    pub fn add(&mut self, event: &Event, tracked: &Tracked, now: u64) -> Option<Fate> {
        let Some(key) = tracked.request else {
            return if tracked.matches { self.add_alone(event, now) } else { Some(Fate::LeftOut) };
        };
        let held = self.held.entry(key).or_insert_with(|| {
            self.bytes += OVERHEAD;
            let was_kept = self.kept_lately.iter().any(|keys| keys.contains(&key));
            let fate = if was_kept { Fate::Kept } else { Fate::LeftOut };
            Held { fate, is_new: !was_kept, time: (now, now), ..Held::default() }
        });
        held.time.1 = now;
        held.trace_id = held.trace_id.or(tracked.trace_id);
        held.open_spans += u32::from(event.class.role == Role::Begin);
        held.open_spans = held.open_spans.saturating_sub(tracked.ended.is_some().into());
        let is_given_up = held.fate == Fate::GivenUp;
        if !is_given_up {
            let before = held.log.bytes();
            held.log.push(&mut self.classes, event, tracked.ended);
            self.bytes += held.log.bytes() - before;
            if tracked.matches {
                held.fate = Fate::Kept;
            }
        }
        if held.open_spans == 0 {
            self.begin_lingering(key, now);
        }
        is_given_up.then_some(Fate::GivenUp)
    }

    fn add_alone(&mut self, event: &Event, now: u64) -> Option<Fate> {
        let mut held = Held { fate: Fate::Kept, time: (now, now), ..Held::default() };
        held.log.push(&mut self.classes, event, None);
        self.lingering_bytes += OVERHEAD + held.log.bytes();
        self.queue.push_back((now, Lingering::Alone(Box::new(held))));
        None
    }

    fn begin_lingering(&mut self, key: RequestKey, now: u64) {
        let Some(held) = self.held.get_mut(&key) else { return };
        // One that is in the queue already is counted there.
        let bytes = OVERHEAD + if held.ticket == 0 { held.log.bytes() } else { 0 };
        self.tickets += 1;
        held.ticket = self.tickets;
        self.lingering_bytes += bytes;
        self.queue.push_back((now, Lingering::Request { key, ticket: self.tickets, bytes }));
    }

    /// Says that a span of the request will have no end.
    pub fn abandon_span(&mut self, key: RequestKey, now: u64) {
        let Some(held) = self.held.get_mut(&key) else { return };
        held.open_spans = held.open_spans.saturating_sub(1);
        if held.open_spans == 0 {
            self.begin_lingering(key, now);
        }
    }

    /// Says that a span of the request has matched.
    pub fn keep(&mut self, key: RequestKey) {
        if let Some(held) = self.held.get_mut(&key).filter(|held| held.fate == Fate::LeftOut) {
            held.fate = Fate::Kept;
        }
    }

    /// Gives out the requests that are over by `now`, in the order in which they ended.
    #[inline]
    pub fn release(&mut self, now: u64, mut visit: impl FnMut(Request<'_>)) {
        while let Some((_, lingering)) = self.queue.pop_front_if(|(since, _)| {
            now.saturating_sub(*since) >= LINGER_NS || self.lingering_bytes > LINGERING_MEMORY
        }) {
            match lingering {
                Lingering::Alone(held) => {
                    self.lingering_bytes -= OVERHEAD + held.log.bytes();
                    visit(held.as_request(&self.classes));
                }
                Lingering::Request { key, ticket, bytes } => {
                    self.lingering_bytes -= bytes;
                    if let Entry::Occupied(held) = self.held.entry(key)
                        && (held.get().ticket, held.get().open_spans) == (ticket, 0)
                    {
                        let held = held.remove();
                        self.give_out(key, &held, &mut visit);
                    }
                }
            }
        }
    }

    fn give_out(&mut self, key: RequestKey, held: &Held, visit: &mut impl FnMut(Request<'_>)) {
        self.bytes -= OVERHEAD + held.log.bytes();
        if held.fate == Fate::Kept {
            if self.kept_lately[0].len() == REMEMBERED {
                self.kept_lately.swap(0, 1);
                self.kept_lately[0].clear();
            }
            self.kept_lately[0].insert(key);
        }
        if !held.log.is_empty() {
            visit(held.as_request(&self.classes));
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes > MEMORY
    }

    /// Gives out what it has of the largest requests. Those that have not matched are given up.
    pub fn make_room(&mut self, mut visit: impl FnMut(Request<'_>)) {
        let mut largest = Vec::from_iter(self.held.values_mut());
        largest.sort_unstable_by_key(|held| std::cmp::Reverse(held.log.bytes()));
        for held in largest.into_iter().take_while(|held| !held.log.is_empty()) {
            if self.bytes <= MEMORY / 4 * 3 {
                break;
            }
            if held.fate == Fate::LeftOut {
                held.fate = Fate::GivenUp;
            }
            visit(held.as_request(&self.classes));
            self.bytes -= std::mem::take(&mut held.log).bytes();
            (held.is_new, held.time.0) = (false, held.time.1);
        }
    }

    /// When the oldest of those that are held began.
    pub fn oldest(&self) -> Option<u64> {
        self.held.values().map(|held| held.time.0).min()
    }

    /// Gives out all that it holds. The requests that are unfinished come last, and last until `now`.
    pub fn finish(&mut self, now: u64, mut visit: impl FnMut(Request<'_>)) {
        self.release(u64::MAX, &mut visit);
        let mut unfinished = Vec::from_iter(self.held.drain());
        unfinished.sort_unstable_by_key(|(key, held)| (held.time, key.0));
        for (key, mut held) in unfinished {
            held.time.1 = now;
            self.give_out(key, &held, &mut visit);
        }
    }
}

impl Held {
    fn as_request<'a>(&'a self, classes: &'a ClassTable) -> Request<'a> {
        let Self { fate, trace_id, is_new, time, ref log, .. } = *self;
        Request { fate, trace_id, is_new, time, log, classes }
    }
}
