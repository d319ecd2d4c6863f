//! An event that outlives its packet, and a span's begin that has been given its late fields.

use std::sync::Arc;

use foldhash::HashMap;

use crate::class::Class;
use crate::event::Event;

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

/// Adds late fields to begins. It remembers the classes that this makes.
#[derive(Debug, Default)]
pub struct LateFields {
    /// By the addresses of the two classes, which the entry keeps alive.
    classes: HashMap<[usize; 2], [Arc<Class>; 3]>,
}

impl LateFields {
    /// A late value takes the place of an earlier one of its name. The begin keeps its class index.
    pub fn add(&mut self, begin: &mut OwnedEvent, late: &Event) {
        let early = begin.event();
        let mut values = Vec::from_iter(early.stored_values());
        for value in late.stored_values() {
            match values.iter_mut().find(|it| it.0.name == value.0.name) {
                Some(earlier) => *earlier = value,
                None => values.push(value),
            }
        }
        let key = [early.class, late.class].map(|class| Arc::as_ptr(class).addr());
        let [merged, ..] = self.classes.entry(key).or_insert_with(|| {
            let fields = values.iter().map(|it| it.0.clone()).collect();
            let merged = Class { fields, format: None, ..Class::clone(early.class) };
            // A span that is given the same fields again and again must not make a class each time.
            let merged =
                if merged == **early.class { Arc::clone(early.class) } else { merged.into() };
            [merged, Arc::clone(early.class), Arc::clone(late.class)]
        });
        let parts = [early.extra_bytes()].into_iter().chain(values.iter().map(|it| it.1));
        begin.body = parts.flatten().copied().collect();
        begin.class = Arc::clone(merged);
    }
}
