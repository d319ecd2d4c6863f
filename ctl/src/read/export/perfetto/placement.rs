//! Gives each span a track on which its slice nests properly.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ust_analysis::nesting::Nesting;
use ust_analysis::{MarkerId, Open, ProcessKey, SpanKey, Spans, Thread};
use ust_ctf::{Event, LateFields, Outcome, OwnedEvent};

use super::tracks::Track;

#[derive(Clone, Debug)]
struct Slice {
    /// Its late fields, as one event.
    late: Option<Box<OwnedEvent>>,
    marker: MarkerId,
    track: Track<'static>,
    placement: Placement,
    /// Whether a child is drawn right under it. Another at the same time must go elsewhere.
    has_child: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Placement {
    Thread,
    /// Under its parent, in the parent's row.
    UnderParent,
    /// At the top of a row.
    TopOfRow,
}

/// The rows of one name in one process.
#[derive(Debug, Default)]
struct Pool {
    count: usize,
    free: BTreeSet<usize>,
}

pub struct Placer {
    pub nesting: Nesting,
    late_fields: LateFields,
    spans: Spans<Slice>,
    pools: HashMap<(ProcessKey, MarkerId), Pool>,
}

impl Placer {
    pub fn new(nesting: Nesting) -> Self {
        Self {
            nesting,
            late_fields: LateFields::default(),
            spans: Spans::default(),
            pools: HashMap::default(),
        }
    }

    /// The name of a span that is open.
    pub fn marker(&self, span: SpanKey) -> Option<MarkerId> {
        Some(self.spans.get(span)?.data.marker)
    }

    /// An instant goes where its span is.
    pub fn instant(&mut self, thread: Thread, event: &Event) -> Track<'static> {
        let span = self.spans.enclosing(thread, event).and_then(|key| self.spans.get(key));
        match span {
            Some(span)
                if !self.nesting.is_unfinished(span.key)
                    && span.data.placement != Placement::Thread =>
            {
                span.data.track
            }
            _ => Track::Thread(thread),
        }
    }

    pub fn begin(&mut self, thread: Thread, marker: MarkerId, event: &Event) -> Track<'static> {
        let fit = self.nesting.fit(SpanKey::of(thread, event), marker);
        let parent = self.spans.enclosing(thread, event).and_then(|key| self.spans.data_mut(key));
        let (track, placement) = match parent {
            Some(parent)
                if fit.under_parent
                    && parent.placement != Placement::Thread
                    && !parent.has_child =>
            {
                parent.has_child = true;
                (parent.track, Placement::UnderParent)
            }
            _ if fit.on_thread => (Track::Thread(thread), Placement::Thread),
            _ => {
                let pool = self.pools.entry((thread.process, marker)).or_default();
                let row = pool.free.pop_first().unwrap_or(pool.count);
                pool.count = pool.count.max(row + 1);
                (Track::Row(thread.process, marker, row), Placement::TopOfRow)
            }
        };
        self.spans.begin(
            thread,
            event,
            Slice { late: None, marker, track, placement, has_child: false },
        );
        track
    }

    /// Keeps the fields for the span's end, and says whether that span is open.
    pub fn late(&mut self, thread: Thread, event: &Event) -> bool {
        let Some(span) = self.spans.late(thread, event) else { return false };
        match &mut span.data.late {
            Some(earlier) => self.late_fields.add(earlier, event),
            none => *none = Some(Box::new(OwnedEvent::new(event))),
        }
        true
    }

    /// With the span's late fields. None if its begin is not in the trace.
    pub fn end(
        &mut self,
        thread: Thread,
        event: &Event,
    ) -> Option<(Track<'static>, Outcome, Option<Box<OwnedEvent>>)> {
        let Open { data: slice, parent, outcome, .. } = self.spans.end(thread, event)?;
        match (slice.placement, slice.track) {
            (Placement::TopOfRow, Track::Row(process, marker, row)) => {
                self.pools.entry((process, marker)).or_default().free.insert(row);
            }
            (Placement::UnderParent, _) => {
                if let Some(parent) = parent.and_then(|key| self.spans.data_mut(key)) {
                    parent.has_child = false;
                }
            }
            _ => {}
        }
        Some((slice.track, outcome, slice.late))
    }
}
