//! Keeps a trace within `--max-size` at every moment.
//!
//! Nothing is written before room for it has been claimed here. To make room, the sealed chunks
//! that end first are evicted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::quota::Quota;
use super::{WriterOptions, lock};
use crate::account::{Account, Gap, Update};
use crate::error::Error;
use crate::file::open_regular;
use crate::journal::Header;
use crate::layout;

/// A chunk that will not change again.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sealed {
    pub last_ts: u64,
    pub path: PathBuf,
    pub bytes: u64,
}

/// How room is made for a claim that grows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evict {
    /// As much again is kept free, so that the next growth of that size evicts nothing first. A
    /// tool such as `du` could count both what was evicted and what took its place.
    WithSpare,
    /// For a file's replacement, which leaves the old file's room free when it is done.
    JustEnough,
    Nothing,
}

/// Only the account is locked while this is.
#[derive(Debug)]
pub struct Space {
    dir: PathBuf,
    is_snapshot: bool,
    is_bounded: bool,
    account: Arc<Mutex<Account>>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By the claims.
    claimed: u64,
    sealed: BinaryHeap<Reverse<Sealed>>,
    sealed_bytes: u64,
    /// The most that the claims and the sealed chunks may take together, for now.
    allowance: u64,
    /// The most that the allowance could become.
    share: u64,
    /// For a trace that shares its limit with others.
    quota: Option<Quota>,
}

impl Space {
    pub fn new(
        dir: &Path,
        header: &Header,
        options: &WriterOptions,
        account: Arc<Mutex<Account>>,
    ) -> Arc<Self> {
        // The last eighth is for a trace that begins beside this one. It also keeps a tool such as
        // `du`, which may count a chunk and then the one that replaces it, below the limit.
        let share = options.max_size.map_or(u64::MAX, |max| max - max / 8);
        let shared = options.max_size.zip(options.shared_folder.as_deref());
        let quota =
            shared.map(|(max_size, folder)| Quota::new(folder, dir, header, max_size, share));
        let allowance = if quota.is_some() { 0 } else { share };
        Arc::new(Self {
            dir: dir.to_owned(),
            is_snapshot: header.snapshot,
            is_bounded: options.max_size.is_some(),
            account,
            state: Mutex::new(State { allowance, share, quota, ..State::default() }),
        })
    }

    pub fn is_bounded(&self) -> bool {
        self.is_bounded
    }

    /// The size that the trace's parts should be in proportion to.
    pub fn share(&self) -> u64 {
        lock(&self.state).share
    }

    pub fn sealed_bytes(&self) -> u64 {
        lock(&self.state).sealed_bytes
    }

    /// A claim on room that files take already.
    pub fn claim_existing(self: &Arc<Self>, bytes: u64) -> Claim {
        lock(&self.state).claimed += bytes;
        Claim { space: Arc::clone(self), bytes }
    }

    /// Takes over a chunk, and the room that `claim` held for it.
    pub fn add_sealed(&self, chunk: Sealed, claim: &mut Claim) {
        let mut state = lock(&self.state);
        state.claimed -= std::mem::take(&mut claim.bytes);
        state.sealed_bytes += chunk.bytes;
        if self.is_bounded {
            state.sealed.push(Reverse(chunk));
        }
    }

    /// Gives back room if more traces have come to share the limit.
    pub fn rebalance(&self) -> Result<(), Error> {
        let state = &mut *lock(&self.state);
        state.negotiate(state.allowance)?;
        if state.used() > state.allowance {
            self.evict_until(state, 0)?;
            state.negotiate(state.allowance)?;
        }
        Ok(())
    }

    /// Gives back all the room that the trace does not use.
    pub fn settle(&self) -> Result<(), Error> {
        let state = &mut *lock(&self.state);
        if let Some(quota) = &mut state.quota {
            state.allowance = 0;
            quota.withdraw()?;
        }
        Ok(())
    }

    /// The other traces that have been deleted for this one since the last call.
    pub fn take_deleted(&self) -> Vec<PathBuf> {
        lock(&self.state).quota.as_mut().map_or(Vec::new(), Quota::take_deleted)
    }

    fn claim(&self, bytes: u64, evict: Evict) -> Result<(), Error> {
        let state = &mut *lock(&self.state);
        let spare = if evict == Evict::WithSpare { bytes.min(state.share / 4) } else { 0 };
        let (wanted, may_evict) = (bytes + spare, evict != Evict::Nothing);
        let needed = bytes + if may_evict { state.claimed } else { state.used() };
        let could_get_more = state.quota.as_ref().is_some_and(|quota| !quota.has_refused);
        if needed > state.allowance || (could_get_more && state.used() + wanted > state.allowance) {
            state.negotiate(state.used() + wanted + state.share / 16)?;
        }
        if needed > state.allowance {
            return Err(Error::NoRoom(self.dir.clone()));
        }
        if may_evict {
            self.evict_until(state, wanted)?;
        }
        state.claimed += bytes;
        Ok(())
    }

    fn evict_until(&self, state: &mut State, free: u64) -> Result<(), Error> {
        while state.used() + free > state.allowance
            && let Some(Reverse(oldest)) = state.sealed.peek()
        {
            self.evict(&oldest.path, oldest.bytes)?;
            state.sealed_bytes -= oldest.bytes;
            state.sealed.pop();
        }
        Ok(())
    }

    /// Deletes a file of packets that should be `len` bytes long, and counts its events.
    pub fn evict(&self, path: &Path, len: u64) -> Result<(), Error> {
        let file = open_regular(path);
        let (mut counts, mut whole_len) = (Vec::new(), 0);
        for (place, head) in file.iter().flat_map(layout::heads) {
            counts.push((head.origin().source, head.event_count.get()));
            whole_len = place.end;
        }
        layout::remove_if_there(path)?;
        let mut account = lock(&self.account);
        for (source, events) in counts {
            account.evict(source, events.into(), self.is_snapshot);
        }
        if whole_len != len {
            account.apply(Update::Gap(Gap::of_failure(&Error::Changed(path.to_owned()))));
        }
        Ok(())
    }
}

impl State {
    fn used(&self) -> u64 {
        self.claimed + self.sealed_bytes
    }

    fn negotiate(&mut self, wanted: u64) -> Result<(), Error> {
        let used = self.used();
        if let Some(quota) = &mut self.quota {
            (self.allowance, self.share) = quota.negotiate(used, wanted)?;
        }
        Ok(())
    }
}

/// Room for one file, or for a file and its draft.
#[derive(Debug)]
pub struct Claim {
    space: Arc<Space>,
    bytes: u64,
}

impl Claim {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn grow_to(&mut self, bytes: u64) -> Result<(), Error> {
        self.grow(bytes, Evict::WithSpare)
    }

    /// For what is written after the closing account, which could not count an eviction.
    pub fn grow_without_evicting(&mut self, bytes: u64) -> Result<(), Error> {
        self.grow(bytes, Evict::Nothing)
    }

    fn grow(&mut self, bytes: u64, evict: Evict) -> Result<(), Error> {
        if bytes > self.bytes {
            self.space.claim(bytes - self.bytes, evict)?;
            self.bytes = bytes;
        }
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: u64) {
        let spare = self.bytes.saturating_sub(bytes);
        if spare > 0 {
            lock(&self.space.state).claimed -= spare;
            self.bytes = bytes;
        }
    }

    /// Replaces the claim's file with what `fill` writes, in one step. `fill` may be called twice.
    pub fn replace(
        &mut self,
        path: &Path,
        fill: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<File, Error> {
        let old_len = self.bytes;
        if self.space.is_bounded {
            let mut counter = ByteCounter(0);
            // What fails here fails again below.
            _ = fill(&mut counter);
            self.grow(old_len + counter.0, Evict::JustEnough)?;
        }
        let replaced = layout::replace(path, fill);
        let len = replaced.as_ref().map_or(old_len, |&(_, len)| len);
        *self = self.space.claim_existing(len);
        replaced.map(|(file, _)| file)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

struct ByteCounter(u64);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
