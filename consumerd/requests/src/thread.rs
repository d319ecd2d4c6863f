//! Who made an event, among any number of recordings.

/// Tells a process from all others in a scan. A process id is unique only within one recording,
/// which includes all its snapshots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessKey {
    pub recording: u32,
    pub pid: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    pub process: ProcessKey,
    pub tid: u32,
}

impl Thread {
    /// For an event of a recording that is read by itself.
    #[inline]
    pub fn of_live(event: &ust_ctf::Event) -> Self {
        Self { process: ProcessKey { recording: 0, pid: event.pid }, tid: event.tid }
    }
}
