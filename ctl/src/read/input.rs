//! Opens the traces that a command reads, and tells what is missing from them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish};
use ust_abi::pattern::glob;
use ust_analysis::limits::{FOLDED_FRAMES, FOLLOWED_SPANS, LINKED_CALLS, OPEN_SPANS, Passed};
use ust_analysis::{CallsAs, Catalog, Scan};
use ust_ctf::account::{Gap, Requests};
use ust_ctf::journal::Journal;
use ust_ctf::{DamageLog, Totals};

use super::archive;
use super::choice::Choice;
use super::temporary::TemporaryFolder;
pub use crate::plain::note;
use crate::render::TraceContext;
use crate::render::progress::bar_style;
use crate::render::sampling::unevenness;
use crate::render::units::Count;
use crate::{home, memory, recover};

/// Work that ends sooner than this shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);
/// How many markers, or damaged places, are named.
const NAMED: usize = 10;

pub struct Input {
    pub scan: Scan,
    /// With its names as the traces spell them.
    pub choice: Choice,
    bar: ProgressBar,
    /// The traces that were made of archives, dumps and cores.
    _unpacked: Vec<TemporaryFolder>,
}

impl Input {
    /// Opens the traces in and below `dirs`, or else the latest trace. A file among them is an archive,
    /// a dump or a core.
    pub fn open(dirs: &[PathBuf], choice: &Choice, calls: CallsAs) -> anyhow::Result<Self> {
        let mut input = Self::open_whole(dirs, choice, calls)?;
        let choice = input.choice.clone();
        if let Some(mistake) = choice.misspellings(&input).pop() {
            bail!(mistake);
        }
        choice.apply(&mut input)?;
        Ok(input)
    }

    /// As [`Input::open`], with only the pairs, the calls and the redaction applied.
    pub fn open_whole(dirs: &[PathBuf], choice: &Choice, calls: CallsAs) -> anyhow::Result<Self> {
        let (mut dirs, mut unpacked) = (dirs.to_vec(), Vec::new());
        if dirs.is_empty() {
            dirs.push(home::latest_trace()?);
            note(format_args!("reading {}", dirs[0].display()));
        }
        let files = dirs.iter_mut().filter(|path| path.exists() && !path.is_dir());
        let (archives, remains): (Vec<_>, _) = files.partition(|file| archive::is_archive(file));
        let mut unpack_each = |files: Vec<&mut PathBuf>, unpack: fn(&Path, &Path) -> _| {
            files.into_iter().try_for_each(|file| {
                let folder = TemporaryFolder::new()?;
                let result: anyhow::Result<()> = unpack(file, folder.path());
                *file = folder.path().to_owned();
                unpacked.push(folder);
                result
            })
        };
        // Rings are copied whole, however large they are, so the limit comes after them.
        unpack_each(remains, recover::unpack)?;
        memory::limit()?;
        unpack_each(archives, archive::unpack)?;
        let scan = Scan::open(&dirs, &choice.pairs, &choice.redaction.fields)?;
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        let mut input = Self { scan, choice: Choice::default(), bar, _unpacked: unpacked };
        super::pairs::survey(&choice.pairs, &mut input)?;
        input.with_progress(|scan| scan.show_calls(calls));
        input.choice = choice.spelt_for(&input.scan.catalog())?;
        Ok(input)
    }

    /// Runs `work`, with a bar on standard error if that is a terminal and the work is long.
    pub fn with_progress<T>(&mut self, work: impl FnOnce(&mut Scan) -> T) -> T {
        self.bar.set_style(bar_style());
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
        let (bar, began, mut shown) = (self.bar.clone(), Instant::now(), None);
        self.scan.watch(move |pass, read, total| {
            if began.elapsed() < PROGRESS_DELAY {
                return;
            }
            if shown.replace(pass) != Some(pass) {
                bar.reset();
                bar.set_length(total);
                bar.set_message(if pass == 1 { "reading" } else { "reading again" });
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            bar.set_position(read);
        });
        let result = work(&mut self.scan);
        self.bar.finish_and_clear();
        result
    }

    /// Notes the events that the traces lack.
    pub fn note_losses(&self) {
        let totals = self.scan.reader().totals();
        let mut dropping: Vec<_> = totals.by_marker.iter().filter(|it| it.1.dropped > 0).collect();
        dropping.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.dropped));
        if !dropping.is_empty() {
            let named = dropping.iter().take(NAMED);
            let named: Vec<_> =
                named.map(|(name, tally)| format!("{name} {}", Count(tally.dropped))).collect();
            let more = if dropping.len() > NAMED { ", ..." } else { "" };
            let (dropped, named) = (Count(totals.all.dropped).of("event"), named.join(", "));
            note(format_args!("{dropped} dropped, so this shows only a part: {named}{more}"));
        }
        if totals.overwritten > 0 {
            note(format_args!("{} overwritten", Count(totals.overwritten).of("older event")));
        }
        let headers = self.scan.reader().traces().iter().map(|trace| &trace.journal.header);
        let mut options = headers.flat_map(|header| header.options.iter().flatten());
        if let Some(option) = options.find(|it| it.starts_with("--min-duration ")) {
            note(format_args!(
                "recorded with {option}, so shorter calls are in no count or percentile"
            ));
        }
        totals.requests.iter().for_each(|requests| note(kept_requests(requests)));
    }

    /// Notes throttling and multiplexing, for a command whose output has no place for them.
    pub fn note_uneven_sampling(&self) {
        let traces = self.scan.reader().traces().iter();
        let samplings = Vec::from_iter(traces.filter_map(|trace| trace.journal.sampling.clone()));
        if let Some(causes) = unevenness(&samplings).strip_prefix(", ") {
            note(format_args!("sampling was {causes}"));
        }
    }

    /// Says why the traces are incomplete, passes on the recorder's warnings, and fails if part of a
    /// trace could not be read.
    pub fn close(self) -> anyhow::Result<()> {
        self.into_problems().report()
    }

    /// Frees the traces' memory, for a command that has more to read before it reports.
    pub fn into_problems(self) -> Problems {
        let reader = self.scan.reader();
        let Totals { gaps, mut warnings, .. } = reader.totals();
        warnings.extend(self.scan.limits_passed().map(limit_warning));
        for ((marker, why), &spans) in self.scan.unlinked().iter().take(NAMED) {
            let spans = Count(spans).of("span");
            warnings.push(format!(
                "in {spans} of {marker}, the traceparent {why}, so the caller is unknown"
            ));
        }
        Problems { gaps, warnings, damage: reader.damage_log().clone() }
    }
}

pub fn kept_requests(&Requests { kept, left_out, given_up, .. }: &Requests) -> String {
    let all = Count(kept.saturating_add(left_out).saturating_add(given_up)).of("request");
    let given_up =
        if given_up > 0 { format!(", and gave up {}", Count(given_up)) } else { String::new() };
    format!("the recording's --where kept {} of {all}{given_up}", Count(kept))
}

fn limit_warning(passed: Passed) -> String {
    match passed {
        Passed::OpenSpans => format!(
            "more than {} spans were open at once, so the oldest count as unfinished even if they end",
            Count(OPEN_SPANS as u64)
        ),
        Passed::LinkedCalls => {
            format!(
                "only the first {} calls between processes are linked",
                Count(LINKED_CALLS as u64)
            )
        }
        Passed::FollowedSpans => format!(
            "the slowest requests have more than {} spans, so a cause in another process may be missed",
            Count(FOLLOWED_SPANS as u64)
        ),
        Passed::LookBack => "spans that began long before --since were not read, so events in them lack their trace ids and durations; an earlier --since finds them".to_owned(),
        Passed::FoldedFrames => {
            format!("stacks were cut to their outermost {} frames", Count(FOLDED_FRAMES as u64))
        }
    }
}

/// What was wrong with the traces that a command has read.
pub struct Problems {
    gaps: Vec<Gap>,
    warnings: Vec<String>,
    damage: DamageLog,
}

impl Problems {
    /// Prints them, and fails if there is damage.
    pub fn report(self) -> anyhow::Result<()> {
        crate::gaps::warn(&self.gaps);
        for warning in &self.warnings {
            note(format_args!("warning: {warning}"));
        }
        self.damage.first.iter().take(NAMED).for_each(note);
        match self.damage.count {
            0 => Ok(()),
            places => bail!("damage in {}; all the rest was read", Count(places).of("place")),
        }
    }
}

/// Whether any of `patterns` names the marker. No pattern at all names every marker.
pub fn selects(patterns: &[String], marker: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|it| glob(it.as_bytes(), marker.as_bytes()))
}

/// What to say of a pattern that names none of the traces' markers.
pub fn misspelling(catalog: &Catalog, pattern: &str) -> Option<String> {
    let names = || catalog.markers().map(|(_, name)| name);
    if names().any(|name| glob(pattern.as_bytes(), name.as_bytes())) {
        return None;
    }
    let advice = ust_filter::nearest::hint(pattern, names());
    Some(format!("the trace has no marker {pattern:?}{advice}"))
}

/// A context for each trace, with times counted from the start of the first.
pub fn trace_contexts(catalog: &Catalog) -> Vec<TraceContext> {
    let (zero_wall_ns, names_host) = (catalog.start_wall_ns(), catalog.has_many_hosts());
    let trace_context = |(trace, journal): (_, &Arc<Journal>)| {
        let mut trace_context = TraceContext::of(&journal.header);
        trace_context.zero_wall_ns = zero_wall_ns;
        trace_context.names_host = names_host;
        trace_context.recording = catalog.recording(trace);
        trace_context
    };
    catalog.journals().iter().enumerate().map(trace_context).collect()
}
