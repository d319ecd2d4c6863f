//! What `record` says when it has ended. It reads the trace back, so that it agrees with every reader.

use std::path::Path;
use std::time::Duration;

use ust_abi::preload::FUNCTION_MARKERS;
use ust_abi::spec::Mode;
use ust_consumerd::recording::Recording;
use ust_ctf::Summary;
use ust_ctf::account::{Gap, GapKind, UNKNOWN_MARKER};

use crate::gaps;
use crate::plain::{self, note};
use crate::render::units::{Count, Nanos};

pub fn read_back(recording: &Recording, dir: &Path) -> Summary {
    let (mut summary, unreadable) = match Summary::of(dir) {
        Ok(summary) => (summary, None),
        // A flight recorder that no process joined leaves no snapshot.
        Err(_) if !recording.output.has_begun() => (Summary::default(), None),
        Err(error) => (Summary::default(), Some(error)),
    };
    // The folder may have been unable to take the account, or may be another trace's by now.
    let gaps = &mut summary.totals.gaps;
    for known in recording.output.with_account(|account| account.reported_gaps()) {
        if gaps.iter().all(|gap| gap.kind != known.kind) {
            gaps.push(known);
        }
    }
    gaps.extend(unreadable.map(|error| Gap::new(GapKind::OutputChanged, error.to_string())));
    summary
}

pub fn print(
    summary: &Summary,
    recording: &Recording,
    dir: &Path,
    elapsed: Duration,
    with_next_step: bool,
) {
    let Summary { events, snapshots: left, totals } = summary;
    let (elapsed, place) = (Nanos(elapsed.as_nanos() as u64), plain::shell_word(dir));
    let snapshots = match recording.triggered_snapshots() {
        0 => String::new(),
        count if count > *left => {
            format!(
                " and {} ({} since deleted)",
                Count(count).of("triggered snapshot"),
                Count(count - left)
            )
        }
        count => format!(" and {}", Count(count).of("triggered snapshot")),
    };
    let (recorded, dropped) = (Count(*events).of("event"), Count(totals.all.dropped));
    if *events == 0 && totals.gaps.iter().any(|gap| gap.kind == GapKind::OutputChanged) {
        note(format!(
            "the recording has ended after {elapsed}, and its trace is no longer in {place}"
        ));
        return gaps::explain(&totals.gaps);
    }
    note(format!("recorded {recorded}{snapshots} in {elapsed}, {dropped} dropped, to {place}"));
    totals.requests.iter().for_each(|requests| note(crate::read::input::kept_requests(requests)));
    if totals.overwritten > 0 {
        note(format!("{} overwritten", Count(totals.overwritten).of("older event")));
    }
    gaps::explain(&totals.gaps);
    if totals.all.dropped > 0 {
        advice_on_drops(summary, recording).into_iter().for_each(note);
    }
    if *events == 0 && totals.requests.is_some() {
        note("nothing satisfied --where");
    } else if *events == 0 {
        note("warning: the trace holds no events");
    } else if with_next_step {
        let verb = match &recording.config {
            config if config.sampler.explain => "slow",
            config if config.condition.is_some() => "view --tree",
            _ => "view",
        };
        note(format!("next: ustctl {verb} {place}"));
    }
}

pub fn has_calls(recording: &Recording) -> bool {
    let classes = recording.output.classes.since(0);
    classes.iter().any(|class| FUNCTION_MARKERS.contains(&&*class.name))
}

/// `None` where the cause has been told already, and larger rings would not help.
fn advice_on_drops(summary: &Summary, recording: &Recording) -> Option<&'static str> {
    let dropping = || summary.totals.by_marker.iter().filter(|(_, tally)| tally.dropped > 0);
    let is_of_kernel = |marker: &str| marker.starts_with("perf/") || marker.starts_with("sched/");
    if recording.report.failure().is_some()
        || dropping().all(|(marker, _)| marker == UNKNOWN_MARKER)
    {
        None
    } else if dropping().all(|(marker, _)| is_of_kernel(marker)) {
        Some("to drop fewer, sample less often, or use a smaller --stack-copy")
    } else if dropping().any(|(marker, _)| FUNCTION_MARKERS.contains(&&**marker)) {
        Some(
            "to drop fewer, use --min-duration, --depth, --function, --skip-function or --mode block",
        )
    } else if recording.has_shrunk_rings() {
        Some("to drop fewer, give the program more memory, or use --mode block or --filter")
    } else if recording.spec.settings.mode() == Mode::Block {
        Some("to drop fewer, use a longer --block-timeout, a larger --buffer-size or --filter")
    } else {
        Some("to drop fewer, use a larger --buffer-size, --mode block or --filter")
    }
}
