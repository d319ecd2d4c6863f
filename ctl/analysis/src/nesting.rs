//! Finds out which spans nest like calls, and so can be drawn on their thread's own line, and
//! which spans have called others in other processes.

use foldhash::HashSet;
use ust_requests::{Kind, Open, ProcessKey, SpanKey, Spans};

use crate::catalog::MarkerId;
use ust_requests::caller_of;

use crate::limits::{LINKED_CALLS, Passed};
use crate::scan::Scan;

/// Past this many unfinished spans, they are remembered by name.
const MAX_UNFINISHED: usize = 1 << 16;

/// Judges a process's spans by name, which bounds the memory and keeps like spans together.
#[derive(Debug, Default)]
pub struct Nesting {
    /// Some span of the name left its thread, or overlapped another without being within it.
    not_nested: HashSet<(ProcessKey, MarkerId)>,
    /// Some span of the name outlived its parent.
    outliving: HashSet<(ProcessKey, MarkerId)>,
    unfinished: HashSet<SpanKey>,
    /// The ids of a caller and of its callee, in order.
    calls: Vec<(u64, u64)>,
}

/// Where a span may be drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    pub on_thread: bool,
    pub under_parent: bool,
}

impl Nesting {
    pub fn of(scan: &mut Scan) -> Self {
        let (catalog, mut nesting) = (scan.catalog(), Self::default());
        let (mut spans, has_calls) = (Spans::default(), catalog.has_traceparent());
        scan.pass(|event| {
            let ((marker, kind), thread) = (catalog.meaning(event), catalog.thread(event));
            let name = (thread.process, marker);
            if kind == Kind::Begin {
                if spans.enclosing(thread, event) != spans.innermost(thread) {
                    nesting.not_nested.insert(name);
                }
                if has_calls && nesting.calls.len() < LINKED_CALLS {
                    nesting
                        .calls
                        .extend(caller_of(event).map(|it| it.caller.get()).zip(event.span_id()));
                }
                spans.begin(thread, event, marker).into_iter().for_each(|it| nesting.give_up(it));
            } else if kind == Kind::End {
                let innermost = spans.innermost(thread);
                let Some(span) = spans.end(thread, event) else { return };
                if innermost != Some(span.key) {
                    nesting.not_nested.insert(name);
                }
                if span.parent.is_some_and(|parent| spans.get(parent).is_none()) {
                    nesting.outliving.insert(name);
                }
            }
        });
        scan.note_open_spans(&spans);
        spans.unfinished().for_each(|span| nesting.give_up(span));
        scan.note_limit((nesting.calls.len() == LINKED_CALLS).then_some(Passed::LinkedCalls));
        nesting.calls.sort_unstable();
        nesting
    }

    /// The ids of the spans that continue the request from this one.
    pub fn callees(&self, caller: u64) -> impl Iterator<Item = u64> {
        let calls = &self.calls[self.calls.partition_point(|call| call.0 < caller)..];
        calls.iter().take_while(move |call| call.0 == caller).map(|call| call.1)
    }

    fn give_up(&mut self, span: Open<MarkerId>) {
        if self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.insert(span.key);
        } else {
            self.not_nested.insert((span.key.process, span.data));
            self.outliving.insert((span.key.process, span.data));
        }
    }

    pub fn is_unfinished(&self, key: SpanKey) -> bool {
        self.unfinished.contains(&key)
    }

    pub fn fit(&self, key: SpanKey, marker: MarkerId) -> Fit {
        // Whatever came after a span with no end would seem to be within it.
        let (name, ends) = ((key.process, marker), !self.is_unfinished(key));
        Fit {
            on_thread: ends && !self.not_nested.contains(&name),
            under_parent: ends && !self.outliving.contains(&name),
        }
    }
}
