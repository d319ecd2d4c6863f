//! The limits that keep an analysis quick. `docs/limits.md` says what happens past each.

pub use ust_requests::OPEN_SPANS;

/// Requests that `--where` selects.
pub const SELECTED_REQUESTS: usize = 1 << 23;
/// Rows of `stats --by`.
pub const GROUPS: usize = 10_000;
/// Calls between processes that a timeline links.
pub const LINKED_CALLS: usize = 1 << 22;
/// Spans of the slowest requests, in all processes, among which `slow` looks for a remote cause.
pub const FOLLOWED_SPANS: usize = 1 << 18;
/// Frames of a folded stack. Each level of nesting is a stack of its own, so without a limit the
/// output grows with the square of the depth.
pub const FOLDED_FRAMES: usize = 2048;
/// `slow` counts an event toward each span around it that is ranked, or has a ranked span's name.
/// This is how many such spans an event may have, on average.
pub const RANKED_DEPTH: u64 = 64;

/// What `slow` keeps of all threads around the slow spans: stretches of time, samples and spans.
pub const HISTORY_RECORDS: usize = 1 << 21;

/// What is read before `--since`, at most, to find the begins of the spans that are open by then.
pub const LOOK_BACK_BYTES: u64 = 256 << 20;
/// The same, where nothing shows that such a span exists. Many threads never begin one.
pub const BLIND_LOOK_BACK_BYTES: u64 = 32 << 20;

/// A limit that an analysis passed and carried on from, so that its result is less than exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passed {
    OpenSpans,
    FoldedFrames,
    LinkedCalls,
    FollowedSpans,
    LookBack,
}

/// [`SELECTED_REQUESTS`] or [`GROUPS`] was passed.
#[derive(Clone, Copy, Debug)]
pub struct TooMany;

/// `slow` passed [`RANKED_DEPTH`], and stopped.
#[derive(Clone, Copy, Debug)]
pub struct TooDeep;
