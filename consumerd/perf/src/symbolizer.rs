//! Writes the names of locations to the journal, on a thread of its own: reading a large program's
//! debug information takes longer than the kernel's rings can wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use ust_ctf::Sink;
use ust_ctf::journal::Entry;

use crate::error::Error;
use crate::image::Image;

/// So many places in generated code that have no name yet are looked up again.
const MOST_AWAITED: usize = 1 << 17;

enum Work {
    Name {
        id: u32,
        image: Arc<Image>,
        offset: u64,
    },
    /// It is dropped when all that came before it is done.
    Receipt(Sender<()>),
}

pub struct Symbolizer {
    /// Holds each location in the code once at most.
    queue: Sender<Work>,
    thread: JoinHandle<()>,
}

impl Symbolizer {
    pub fn start(sink: Arc<dyn Sink>) -> Result<Self, Error> {
        let (queue, queued) = mpsc::channel();
        let work = move || {
            // Reading debug information takes seconds, and must not make the target's requests slow.
            // On Linux this lowers the priority of one thread.
            _ = rustix::process::nice(10);
            let note = |id, location| sink.note(Entry::Location { id, location });
            // A JIT compiler may write its map only as it ends.
            let mut awaited = Vec::new();
            let ask_again = |awaited: &mut Vec<(u32, Arc<Image>, u64)>| {
                awaited.retain(|(id, image, offset)| {
                    let named = Some(image.location(*offset)).filter(|it| !it.frames.is_empty());
                    named.map(|location| note(*id, location)).is_none()
                });
            };
            for work in queued {
                match work {
                    Work::Name { id, image, offset } => {
                        let location = image.location(offset);
                        let is_awaited = image.is_generated() && location.frames.is_empty();
                        note(id, location);
                        if is_awaited && awaited.len() < MOST_AWAITED {
                            awaited.push((id, image, offset));
                        }
                    }
                    Work::Receipt(_receipt) => ask_again(&mut awaited),
                }
            }
            ask_again(&mut awaited);
        };
        let thread = thread::Builder::new().name("ust-symbols".to_owned()).spawn(work);
        Ok(Self { queue, thread: thread.map_err(Error::io("start a thread"))? })
    }

    pub fn name(&self, id: u32, image: &Arc<Image>, offset: u64) {
        // If the thread has died, the location stays unresolved.
        _ = self.queue.send(Work::Name { id, image: Arc::clone(image), offset });
    }

    /// The channel closes when every location so far has its name.
    pub fn receipt(&self) -> Receiver<()> {
        let (sender, receiver) = mpsc::channel();
        _ = self.queue.send(Work::Receipt(sender));
        receiver
    }

    /// Waits until every location has its name.
    pub fn finish(self) {
        drop(self.queue);
        // A panic has been printed, and costs only names.
        _ = self.thread.join();
    }
}
