//! `record --otlp`: sends spans while they are being recorded.
//!
//! Batches wait in a queue of bounded size for a thread of their own, so that a slow backend holds up
//! neither the recorder nor, through its rings, the program.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use ust_consumerd::recording::{Listener, Recording};
use ust_ctf::Event;
use ust_ctf::journal::{Entry, Header};
use ust_requests::{Kind, ProcessKey, Thread, Tracker};

use super::{Batch, Client, Converter, Names, Resource, Tally, Url};

/// A batch for which there is no room is lost.
const QUEUE_BYTES: usize = 64 << 20;
/// A batch that is not full is sent after this long.
const DELAY: Duration = Duration::from_secs(1);
/// So many names of threads are remembered. Then all are forgotten, except those of processes.
const THREADS: usize = 1 << 16;

/// The listener is for the recording, and the delivery for when that has finished.
pub fn prepare(url: Option<Url>) -> Result<(Box<dyn Listener>, Delivery)> {
    let (client, converter) = (Client::new(url)?, Converter::new(Resource::from_environment()?));
    let shared = Arc::new(Shared { client, queue: Mutex::default(), change: Condvar::new() });
    let (tracker, names, has_thread, has_warned) = Default::default();
    let sender = Sender {
        shared: Arc::clone(&shared),
        converter,
        tracker,
        names,
        flushed_at: Instant::now(),
        has_thread,
        has_warned,
    };
    Ok((Box::new(sender), Delivery(shared)))
}

struct Shared {
    client: Client,
    queue: Mutex<Queue>,
    change: Condvar,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Batch>,
    /// With the batch that is being sent.
    bytes: usize,
    tally: Tally,
    /// The last batch was hopeless.
    is_failing: bool,
    omissions: Vec<String>,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It ends with the process.
    fn deliver(&self) {
        loop {
            let queue = self.change.wait_while(self.queue(), |queue| queue.batches.is_empty());
            let batch = queue.unwrap_or_else(PoisonError::into_inner).batches.pop_front();
            let Some(batch) = batch else { continue };
            let answer = self.client.send(&batch);
            let mut queue = self.queue();
            (queue.bytes, queue.is_failing) = (queue.bytes - batch.bytes.len(), answer.is_hopeless);
            queue.tally.add(answer);
            self.change.notify_all();
        }
    }
}

pub struct Delivery(Arc<Shared>);

impl Delivery {
    /// Gives the last batches a little more than one timeout, and returns what to tell the user.
    pub fn wait(self) -> Vec<String> {
        let Shared { client, change, .. } = &*self.0;
        let is_busy = |queue: &mut Queue| queue.bytes > 0 && !queue.is_failing;
        let waited = change.wait_timeout_while(self.0.queue(), client.timeout + DELAY, is_busy);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let mut notes = std::mem::take(&mut queue.omissions);
        let Tally { spans, delivered, .. } = queue.tally;
        notes.push(format!(
            "{}{}",
            if delivered < spans { "warning: " } else { "" },
            queue.tally.summary(&client.url)
        ));
        notes
    }
}

struct Sender {
    shared: Arc<Shared>,
    converter: Converter,
    tracker: Tracker,
    names: KnownNames,
    flushed_at: Instant,
    /// It is started late, since a recording must block its signals before there is any thread.
    has_thread: bool,
    has_warned: bool,
}

#[derive(Default)]
struct KnownNames {
    processes: HashMap<u32, String>,
    threads: HashMap<(u32, u32), String>,
}

impl Names for (&KnownNames, &Recording) {
    fn header(&self, _: ProcessKey) -> &Header {
        &self.1.output.header
    }

    fn process(&self, process: ProcessKey) -> Option<&str> {
        self.0.processes.get(&process.pid).map(String::as_str)
    }

    fn thread(&self, thread: Thread) -> Option<&str> {
        self.0.threads.get(&(thread.process.pid, thread.tid)).map(String::as_str)
    }
}

impl Sender {
    fn enqueue(&mut self) {
        while let Some(batch) = self.converter.take_batch() {
            if !self.has_thread {
                let shared = Arc::clone(&self.shared);
                self.has_thread = std::thread::Builder::new()
                    .name("otlp".to_owned())
                    .spawn(move || shared.deliver())
                    .is_ok();
            }
            let mut queue = self.shared.queue();
            queue.tally.spans += batch.spans;
            if queue.bytes + batch.bytes.len() <= QUEUE_BYTES {
                queue.bytes += batch.bytes.len();
                queue.batches.push_back(batch);
                self.shared.change.notify_all();
            }
        }
    }
}

impl Listener for Sender {
    fn event(&mut self, event: &Event<'_>, recording: &Recording) {
        if Kind::of(event.class).is_from_program() {
            let thread = Thread::of_live(event);
            let tracked = self.tracker.add(thread, event);
            self.tracker.take_abandoned();
            self.converter.add(thread, event, &tracked, &(&self.names, recording));
            self.enqueue();
        }
    }

    fn note(&mut self, entry: &Entry) {
        if self.names.threads.len() == THREADS {
            self.names.threads.clear();
        }
        match entry {
            Entry::Process { pid, name } => self.names.processes.insert(*pid, name.clone()),
            Entry::Thread { pid, tid, name } => {
                self.names.threads.insert((*pid, *tid), name.clone())
            }
            _ => None,
        };
    }

    fn tick(&mut self, recording: &Recording) {
        if self.flushed_at.elapsed() >= DELAY {
            self.flushed_at = Instant::now();
            self.converter.flush(&(&self.names, recording));
            self.enqueue();
            let queue = self.shared.queue();
            if let Some(why) =
                queue.tally.remark.as_ref().filter(|_| queue.is_failing && !self.has_warned)
            {
                recording.report.say(format!(
                    "warning: cannot deliver spans to {}: {why}",
                    self.shared.client.url
                ));
            }
            self.has_warned = queue.is_failing;
        }
    }

    fn finish(&mut self, recording: &Recording) {
        self.converter.finish(&(&self.names, recording));
        self.enqueue();
        let mut queue = self.shared.queue();
        // The backend may have recovered since.
        (queue.omissions, queue.is_failing) = (self.converter.omissions(), false);
    }
}
