//! Writes the names of locations to the journal, on a thread of its own: reading a large program's
//! debug information takes longer than the kernel's rings can wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use ust_ctf::Sink;
use ust_ctf::journal::{Entry, Location};

use crate::error::Error;
use crate::image::Image;

pub struct Symbolizer {
    /// Holds each location in the code once at most.
    queue: Sender<(u32, Arc<Image>, u64)>,
    thread: JoinHandle<()>,
}

impl Symbolizer {
    pub fn start(sink: Arc<dyn Sink>) -> Result<Self, Error> {
        let (queue, locations) = mpsc::channel::<(u32, Arc<Image>, u64)>();
        let work = move || {
            for (id, image, offset) in locations {
                let frames = image.frames(offset);
                let image = image.path.to_string_lossy().into_owned();
                sink.note(Entry::Location { id, location: Location { image, offset, frames } });
            }
        };
        let thread = thread::Builder::new().name("ust-symbols".to_owned()).spawn(work);
        Ok(Self { queue, thread: thread.map_err(Error::io("start a thread"))? })
    }

    pub fn name(&self, id: u32, image: &Arc<Image>, offset: u64) {
        // If the thread has died, the location stays unresolved.
        _ = self.queue.send((id, Arc::clone(image), offset));
    }

    /// Waits until every location has its name.
    pub fn finish(self) {
        drop(self.queue);
        // A panic has been printed, and costs only names.
        _ = self.thread.join();
    }
}
