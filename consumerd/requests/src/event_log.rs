//! Events that are held in memory for a while, in one allocation.

use std::sync::Arc;

use ust_ctf::{Class, Event, Outcome};
use zerocopy::native_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::tracker::Ended;

const NO_CPU: u32 = u32::MAX;

/// The class and the trace of each class index that has been logged.
#[derive(Debug, Default)]
pub struct ClassTable(Vec<Option<(Arc<Class>, usize)>>);

impl ClassTable {
    #[inline]
    fn learn(&mut self, event: &Event) {
        if self.0.len() <= event.class_index {
            self.0.resize(event.class_index + 1, None);
        }
        self.0[event.class_index].get_or_insert_with(|| (Arc::clone(event.class), event.trace));
    }
}

/// Comes before each event's body.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    ts: U64,
    duration_ns: U64,
    pid: U32,
    tid: U32,
    cpu: U32,
    class_index: U32,
    body_len: U32,
    /// Beyond [`Outcome::ALL`] if the event ends no span.
    outcome: u8,
}

#[derive(Debug, Default)]
pub struct EventLog(Vec<u8>);

impl EventLog {
    #[inline]
    pub fn push(&mut self, classes: &mut ClassTable, event: &Event, ended: Option<Ended>) {
        /// Enough for most requests.
        const FIRST_BYTES: usize = 512;
        classes.learn(event);
        let head = Head {
            ts: event.ts.into(),
            duration_ns: ended.map_or(0, |it| it.duration_ns).into(),
            outcome: ended.map_or(u8::MAX, |it| it.outcome as u8),
            pid: event.pid.into(),
            tid: event.tid.into(),
            cpu: event.cpu.unwrap_or(NO_CPU).into(),
            class_index: (event.class_index as u32).into(),
            body_len: (event.body.len() as u32).into(),
        };
        if self.0.capacity() == 0 {
            self.0.reserve(FIRST_BYTES);
        }
        self.0.extend_from_slice(head.as_bytes());
        self.0.extend_from_slice(event.body);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The memory that it takes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.capacity()
    }

    /// In the order in which they were pushed.
    pub fn events<'a>(
        &'a self,
        classes: &'a ClassTable,
    ) -> impl Iterator<Item = (Event<'a>, Option<Ended>)> {
        let mut bytes = &self.0[..];
        std::iter::from_fn(move || {
            let (head, rest) = Head::ref_from_prefix(bytes).ok()?;
            let body;
            (body, bytes) = rest.split_at(head.body_len.get() as usize);
            let class_index = head.class_index.get() as usize;
            let (class, trace) = classes.0[class_index].as_ref()?;
            let event = Event {
                ts: head.ts.get(),
                pid: head.pid.get(),
                tid: head.tid.get(),
                cpu: Some(head.cpu.get()).filter(|&cpu| cpu != NO_CPU),
                trace: *trace,
                class,
                class_index,
                size: body.len(),
                body,
            };
            let ended = |&outcome| Ended { duration_ns: head.duration_ns.get(), outcome };
            Some((event, Outcome::ALL.get(usize::from(head.outcome)).map(ended)))
        })
    }
}
