//! How long before `--since` a pass must begin, to know the spans that are open by then. An event's
//! trace id, and the duration at a span's end, come from the span's begin.

use std::convert::Infallible;

use foldhash::HashSet;
use ust_ctf::{Role, Times};

use crate::limits::{BLIND_LOOK_BACK_BYTES, LOOK_BACK_BYTES};
use crate::selection::{Selection, Selector};
use crate::source::Source;

/// If no more than this comes before `--since`, it is simply all read.
const SMALL_BYTES: u64 = 16 << 20;
/// The first try goes back by this part of the time from the trace's start, and each further one by
/// [`GROWTH`] times as much.
const FIRST_PART: u64 = 512;
const GROWTH: u64 = 8;

pub struct LookBack {
    /// For each trace, what to read.
    pub times: Vec<Times>,
    /// No selected event can lie in a span that began earlier.
    pub is_enough: bool,
}

/// What a try has shown of the selected events.
#[derive(Default)]
struct Doubts {
    /// One names a span whose begin is missing.
    has_unknown_span: bool,
    /// One is in no known span, and nothing has shown that its thread was in none.
    has_unplaced_instant: bool,
}

impl LookBack {
    /// `selected` are the times of `selection`.
    pub fn find(source: &mut Source, selection: &Selection, selected: &[Times]) -> Self {
        let back_by = |ns: u64, until: fn(&Times) -> u64| {
            let earlier =
                |it: &Times| Times { since: it.since.saturating_sub(ns), until: until(it) };
            Vec::from_iter(selected.iter().map(earlier))
        };
        let bytes_before =
            |source: &Source, ns| source.passes.reader.bytes_of(&back_by(ns, |it| it.since));
        let all_before = bytes_before(source, u64::MAX);
        let from_start = Self { times: back_by(u64::MAX, |it| it.until), is_enough: true };
        // A try reads the selected events too, so with many of those it would save nothing.
        if all_before <= SMALL_BYTES.max(source.passes.reader.bytes_of(selected)) {
            return from_start;
        }
        let starts = source.catalog.journals().iter().map(|journal| journal.header.start_ts);
        let elapsed = starts.zip(selected).map(|(start, it)| it.since.saturating_sub(start)).max();
        let mut ns = elapsed.unwrap_or(0) / FIRST_PART + 1;
        loop {
            let times = back_by(ns, |it| it.until);
            let doubts = Doubts::of(source, selection, &times);
            let limit = match doubts {
                Doubts { has_unknown_span: true, .. } => LOOK_BACK_BYTES,
                Doubts { has_unplaced_instant: true, .. } => BLIND_LOOK_BACK_BYTES,
                _ => return Self { times, is_enough: true },
            };
            ns = ns.saturating_mul(GROWTH);
            let next_bytes = bytes_before(source, ns);
            if next_bytes > limit {
                return Self { times, is_enough: false };
            }
            if next_bytes >= all_before {
                return from_start;
            }
        }
    }
}

impl Doubts {
    fn of(source: &mut Source, selection: &Selection, times: &[Times]) -> Self {
        let (catalog, mut doubts) = (source.catalog.clone(), Self::default());
        let mut selector = Selector::new(selection, &catalog, true);
        // The threads that have begun an outermost span, and the processes whose instants name theirs.
        let (mut threads, mut processes) = (HashSet::default(), HashSet::default());
        let Ok(()) = source.read::<Infallible>(times, |event| {
            let (is_selected, thread) = (selector.add(event), catalog.thread(event));
            let tracked = &selector.tracked;
            match (event.class.role, event.class.has_parent) {
                (Role::Begin, false) => _ = threads.insert(thread),
                (Role::Instant, true) => _ = processes.insert(thread.process),
                _ => {}
            }
            if is_selected
                && tracked.trace_id.is_none()
                && catalog.meaning(event).1.is_from_program()
            {
                doubts.has_unknown_span |= tracked.span.is_some();
                doubts.has_unplaced_instant |=
                    !threads.contains(&thread) && !processes.contains(&thread.process);
            }
            Ok(())
        });
        doubts
    }
}
