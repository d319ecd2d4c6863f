//! What a recording has to tell its user while it runs. The account has the last word.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ust_ctf::account::{Gap, GapKind};

use crate::lock;

/// So many messages are kept until someone takes them. Later ones are discarded.
const MESSAGES: usize = 100;
const GAPS_OF_A_KIND: usize = 5;

/// What is said once, although it may be true of each of many processes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    ShrunkRings,
    NoMemory,
    ShmDirUnused,
    NotRealtime,
}

#[derive(Default)]
pub struct Report {
    events: AtomicU64,
    is_failing: AtomicBool,
    /// The first write that failed.
    failure: Mutex<Option<String>>,
    messages: Mutex<Vec<String>>,
    mentioned: Mutex<HashSet<Topic>>,
    gaps_said: Mutex<HashMap<GapKind, Vec<String>>>,
}

impl Report {
    /// Those that the output has taken.
    pub fn events(&self) -> u64 {
        self.events.load(Relaxed)
    }

    pub(crate) fn count_events(&self, events: u64) {
        self.events.fetch_add(events, Relaxed);
        if self.is_failing.swap(false, Relaxed) {
            self.say("writing again".to_owned());
        }
    }

    /// Of several failed writes in a row, the user is told the first.
    pub(crate) fn fail(&self, error: &anyhow::Error) {
        if !self.is_failing.swap(true, Relaxed) {
            self.say(format!("{error:#}; the trace will be incomplete"));
        }
        lock(&self.failure).get_or_insert(format!("{error:#}"));
    }

    pub fn failure(&self) -> Option<String> {
        lock(&self.failure).clone()
    }

    pub(crate) fn is_first_mention(&self, topic: Topic) -> bool {
        lock(&self.mentioned).insert(topic)
    }

    pub(crate) fn was_mentioned(&self, topic: Topic) -> bool {
        lock(&self.mentioned).contains(&topic)
    }

    pub fn say(&self, message: String) {
        let mut messages = lock(&self.messages);
        if messages.len() < MESSAGES {
            messages.push(message);
        }
    }

    /// The user is told the first few of each kind, and the summary counts the rest.
    pub(crate) fn say_gap(&self, gap: &Gap) {
        let mut said = lock(&self.gaps_said);
        let said = said.entry(gap.kind).or_default();
        if said.len() < GAPS_OF_A_KIND && !said.contains(&gap.reason) {
            said.push(gap.reason.clone());
            self.say(gap.reason.clone());
        }
    }

    pub fn take_messages(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.messages))
    }
}
