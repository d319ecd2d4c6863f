//! Gives each span a track on which its slice nests properly.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ust_analysis::nesting::Nesting;
use ust_analysis::{MarkerId, Open, Process, SpanKey, Spans, Thread};
use ust_ctf::Event;

use super::tracks::Track;

#[derive(Clone, Copy, Debug)]
struct Slice {
    track: Track<'static>,
    seat: Seat,
    /// Whether a child is drawn right under it. Another at the same time must go elsewhere.
    has_guest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seat {
    Thread,
    /// Under its parent, in the parent's lane.
    Guest,
    /// At the top of a lane.
    Owner,
}

/// The lanes of one name in one process.
#[derive(Debug, Default)]
struct Pool {
    count: usize,
    free: BTreeSet<usize>,
}

pub struct Lanes {
    nesting: Nesting,
    spans: Spans<Slice>,
    pools: HashMap<(Process, MarkerId), Pool>,
}

impl Lanes {
    pub fn new(nesting: Nesting) -> Self {
        Self { nesting, spans: Spans::default(), pools: HashMap::default() }
    }

    /// An instant goes where its span is.
    pub fn instant(&mut self, thread: Thread, event: &Event) -> Track<'static> {
        let span = self.spans.enclosing(thread, event).and_then(|key| self.spans.get(key));
        match span {
            Some(span)
                if !self.nesting.is_unfinished(span.key) && span.data.seat != Seat::Thread =>
            {
                span.data.track
            }
            _ => Track::Thread(thread),
        }
    }

    pub fn begin(&mut self, thread: Thread, marker: MarkerId, event: &Event) -> Track<'static> {
        let fit = self.nesting.fit(SpanKey::of(thread, event), marker);
        let parent = self.spans.enclosing(thread, event).and_then(|key| self.spans.data_mut(key));
        let (track, seat) = match parent {
            Some(host) if fit.under_parent && host.seat != Seat::Thread && !host.has_guest => {
                host.has_guest = true;
                (host.track, Seat::Guest)
            }
            _ if fit.on_thread => (Track::Thread(thread), Seat::Thread),
            _ => {
                let pool = self.pools.entry((thread.process, marker)).or_default();
                let lane = pool.free.pop_first().unwrap_or(pool.count);
                pool.count = pool.count.max(lane + 1);
                (Track::Lane(thread.process, marker, lane), Seat::Owner)
            }
        };
        self.spans.begin(thread, event, Slice { track, seat, has_guest: false });
        track
    }

    /// None if the span's begin is not in the trace.
    pub fn end(&mut self, thread: Thread, event: &Event) -> Option<Track<'static>> {
        let Open { data: slice, parent, .. } = self.spans.end(thread, event)?;
        match (slice.seat, slice.track) {
            (Seat::Owner, Track::Lane(process, marker, lane)) => {
                self.pools.entry((process, marker)).or_default().free.insert(lane);
            }
            (Seat::Guest, _) => {
                if let Some(host) = parent.and_then(|key| self.spans.data_mut(key)) {
                    host.has_guest = false;
                }
            }
            _ => {}
        }
        Some(slice.track)
    }
}
