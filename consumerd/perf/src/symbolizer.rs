//! Writes the names of locations to the journal, on a thread of its own: reading a large program's
//! debug information takes longer than the kernel's rings can wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use ust_ctf::Sink;
use ust_ctf::journal::{Entry, Location};

use crate::error::Error;
use crate::image::Image;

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
            for work in queued {
                match work {
                    Work::Name { id, image, offset } => {
                        let frames = image.frames(offset);
                        let image = image.path.to_string_lossy().into_owned();
                        sink.note(Entry::Location {
                            id,
                            location: Location { image, offset, frames },
                        });
                    }
                    Work::Receipt(receipt) => drop(receipt),
                }
            }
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
