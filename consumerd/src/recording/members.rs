//! The segments that a recording follows.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use ust_capture::Rings;

use crate::lock;

/// How often a follower that is being waited for is woken, in case it missed the last time.
const REMINDER: Duration = Duration::from_millis(20);

/// What a segment's follower shares with the rest of the recording.
pub struct Member {
    pub rings: Arc<Rings>,
    /// Finish, and leave the trace as it is.
    pub must_leave: AtomicBool,
    /// Take everything now.
    pub must_flush: AtomicBool,
    /// Every event before this time has been taken from the rings.
    pub watermark: AtomicU64,
}

#[derive(Default)]
pub struct Members {
    state: Mutex<State>,
    /// Signalled when a follower ends.
    departure: Condvar,
}

#[derive(Default)]
struct State {
    /// By the key of their segment.
    followed: HashMap<u64, Arc<Member>>,
    /// The keys of the segments that have been offered the trace, and may still be in use.
    seen: HashSet<u64>,
    ever: u64,
    /// The trace is being destroyed, so a segment that comes now is only emptied.
    is_ending: bool,
}

impl Members {
    pub fn all(&self) -> Vec<Arc<Member>> {
        lock(&self.state).followed.values().cloned().collect()
    }

    pub fn ever(&self) -> u64 {
        lock(&self.state).ever
    }

    pub fn is_ending(&self) -> bool {
        lock(&self.state).is_ending
    }

    /// Gives those that are there already.
    pub fn begin_ending(&self) -> Vec<Arc<Member>> {
        lock(&self.state).is_ending = true;
        self.all()
    }

    /// Says whether this is the first time.
    pub fn mark_as_seen(&self, segment_key: u64) -> bool {
        lock(&self.state).seen.insert(segment_key)
    }

    pub fn add(&self, rings: Rings) -> Arc<Member> {
        let key = rings.segment.key();
        let member = Arc::new(Member {
            rings: Arc::new(rings),
            must_leave: false.into(),
            must_flush: false.into(),
            // The rings may hold events already.
            watermark: 0.into(),
        });
        let mut state = lock(&self.state);
        state.followed.insert(key, Arc::clone(&member));
        state.ever += 1;
        member
    }

    /// Also lets another consumer have the segment.
    pub fn remove(&self, member: &Member) {
        let segment = &member.rings.segment;
        let (key, is_in_use) = (segment.key(), segment.is_in_use());
        let mut state = lock(&self.state);
        // Under the lock, so that a successor in this process is added after the removal.
        segment.let_go(member.rings.slot_index);
        state.followed.remove(&key);
        if !is_in_use {
            state.seen.remove(&key);
        }
        self.departure.notify_all();
    }

    pub fn wait_for(&self, is_awaited: impl Fn(&Member) -> bool) {
        let is_awaited = |member: &&Arc<Member>| is_awaited(member);
        loop {
            self.all().iter().filter(is_awaited).for_each(|member| member.rings.wake_consumer());
            let any_left = |state: &mut State| state.followed.values().any(|it| is_awaited(&it));
            let waited = self.departure.wait_timeout_while(lock(&self.state), REMINDER, any_left);
            if !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
                return;
            }
        }
    }
}
