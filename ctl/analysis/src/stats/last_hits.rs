//! When each thread last hit a marker.

use foldhash::HashMap;
use ust_requests::Thread;

#[derive(Debug, Default)]
pub struct LastHits {
    /// The first thread that hit it.
    first: Option<(Thread, u64)>,
    /// Absent until a second thread hits it, which keeps a trace of very many markers small.
    later: Option<Box<HitsByThread>>,
}

impl LastHits {
    /// Notes a hit, and returns the time of the thread's hit before.
    #[inline(always)]
    pub fn replace(&mut self, thread: Thread, ts: u64) -> Option<u64> {
        match &mut self.first {
            Some((first, last)) if *first == thread => Some(std::mem::replace(last, ts)),
            _ => self.replace_other(thread, ts),
        }
    }

    #[inline(never)]
    fn replace_other(&mut self, thread: Thread, ts: u64) -> Option<u64> {
        if self.first.is_some() {
            return self.later.get_or_insert_default().replace(thread, ts);
        }
        self.first = Some((thread, ts));
        None
    }

    /// A thread that comes twice has its latest hit last.
    pub fn iter(&self) -> impl Iterator<Item = (Thread, u64)> {
        let later = self.later.iter().flat_map(|hits| {
            let others = hits.others.iter().map(|(&thread, &ts)| (thread, ts));
            others.chain(hits.recent.into_iter().flatten())
        });
        self.first.into_iter().chain(later)
    }
}

#[derive(Debug, Default)]
struct HitsByThread {
    /// A cache in front of `others`, by the low bits of the thread's id.
    recent: [Option<(Thread, u64)>; 8],
    others: HashMap<Thread, u64>,
}

impl HitsByThread {
    /// A trace does not say when a thread ends. So past this many threads all are forgotten, and
    /// each loses one interval.
    const MAX_THREADS: usize = 1 << 16;

    /// As [`LastHits::replace`].
    #[inline]
    fn replace(&mut self, thread: Thread, ts: u64) -> Option<u64> {
        match &mut self.recent[thread.tid as usize % self.recent.len()] {
            Some((owner, last)) if *owner == thread => Some(std::mem::replace(last, ts)),
            slot => {
                let (other, last) = slot.replace((thread, ts))?;
                if self.others.len() >= Self::MAX_THREADS {
                    self.others.clear();
                }
                self.others.insert(other, last);
                self.others.get(&thread).copied()
            }
        }
    }
}
