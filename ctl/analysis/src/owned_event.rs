//! An event that outlives its packet.

use std::sync::Arc;

use ust_ctf::{Class, Event};

#[derive(Clone, Debug)]
pub struct OwnedEvent {
    ts: u64,
    pid: u32,
    tid: u32,
    cpu: Option<u32>,
    trace: usize,
    class: Arc<Class>,
    class_index: usize,
    size: usize,
    body: Box<[u8]>,
}

impl OwnedEvent {
    pub fn new(event: &Event) -> Self {
        let Event { ts, pid, tid, cpu, trace, class, class_index, size, body } = *event;
        let (class, body) = (Arc::clone(class), body.into());
        Self { ts, pid, tid, cpu, trace, class, class_index, size, body }
    }

    pub fn event(&self) -> Event<'_> {
        let Self { ts, pid, tid, cpu, trace, ref class, class_index, size, ref body } = *self;
        Event { ts, pid, tid, cpu, trace, class, class_index, size, body }
    }
}
