//! The selected events as traces of their own, in plain CTF: one for each recording.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use ust_analysis::{Catalog, Kind, Scan};
use ust_ctf::account::Update;
use ust_ctf::journal::{Coverage, Entry, FORMAT, Header};
use ust_ctf::{Class, ClassId, Damage, Event, Repacker, Role, Times, Writer};
use ust_requests::{SpanKey, Spans};
use uuid::Uuid;

use crate::read::archive;
use crate::read::choice::Choice;
use crate::read::file::{is_stdout, write_file};
use crate::read::temporary::TemporaryFolder;
use crate::render::units::Count;
use crate::words::Misuse;

const ARCHIVE_ENDINGS: [&str; 3] = [".tar.zst", ".tar.zstd", ".tzst"];
const OTHER_ARCHIVE_ENDINGS: [&str; 8] =
    [".tar", ".tgz", ".gz", ".xz", ".bz2", ".zip", ".7z", ".zst"];

/// If `output` is to be an archive, the name of the folder in it.
pub fn archived_name(output: &Path) -> Option<PathBuf> {
    let name = output.file_name()?.to_string_lossy();
    let ends_with = |ending: &&str| name.to_ascii_lowercase().ends_with(*ending);
    let stem = match ARCHIVE_ENDINGS.into_iter().find(ends_with) {
        // Readers pass over a folder whose name begins with a dot.
        Some(ending) => name[..name.len() - ending.len()].trim_start_matches('.'),
        None => is_stdout(output).then_some("")?,
    };
    Some(if stem.is_empty() { "trace" } else { stem }.into())
}

/// For an `output` that is to be a folder.
pub fn check_folder(output: &Path, scan: &Scan) -> Result<()> {
    let name = output.as_os_str().to_string_lossy().to_ascii_lowercase();
    if OTHER_ARCHIVE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        bail!(Misuse(format!("{output:?} names an archive, and the only kind is .tar.zst")));
    }
    let existing = std::path::absolute(output)?.ancestors().find_map(|it| it.canonicalize().ok());
    let holds_it = |dir: PathBuf| existing.as_ref().is_some_and(|it| it.starts_with(dir));
    ensure!(
        !scan.reader().traces().iter().any(|it| it.dir.canonicalize().is_ok_and(holds_it)),
        "{output:?} is in the trace, which would then have its events twice; write it elsewhere"
    );
    Ok(Writer::check_vacant(output)?)
}

/// Returns what to say of what the new trace lacks.
pub fn write(scan: &mut Scan, choice: &Choice, output: &Path) -> Result<Vec<String>> {
    let Written { bytes, orphans } = match archived_name(output) {
        None => write_folder(scan, choice, output)?,
        Some(name) => {
            let folder = TemporaryFolder::new()?;
            let written = write_folder(scan, choice, folder.path())?;
            write_file(output, |out| archive::pack(folder.path(), &name, written.bytes, out))?;
            written
        }
    };
    let mut notes = Vec::new();
    if bytes == 0 {
        notes.push("no event is selected, so the trace is empty".to_owned());
    }
    if orphans > 0 && choice.selects() {
        notes.push(format!(
            "the part lacks the span around {}, so they have no trace id there; read it with --request to tell such requests apart",
            Count(orphans).of("span")
        ));
    }
    Ok(notes)
}

#[derive(Default)]
struct Written {
    /// About how many the events have.
    bytes: u64,
    /// Spans whose parent is not open in the new trace.
    orphans: u64,
}

/// What is being written of one recording.
struct Cut {
    repacker: Repacker,
    /// By the scan's class index.
    classes: HashMap<usize, ClassId>,
    pids: HashSet<u32>,
}

fn write_folder(scan: &mut Scan, choice: &Choice, dir: &Path) -> Result<Written> {
    let catalog = scan.catalog();
    let firsts = Vec::from_iter(
        (0..catalog.journals().len()).filter(|&it| catalog.recording(it) == it as u32),
    );
    let mut cuts = BTreeMap::new();
    for (number, &first) in firsts.iter().enumerate() {
        let own = if firsts.len() == 1 {
            dir.to_owned()
        } else {
            dir.join(format!("trace-{}", number + 1))
        };
        let header = header(&catalog.journals()[first].header, choice);
        let repacker =
            Repacker::new(Writer::create(&own, header, Default::default(), &Default::default())?);
        cuts.insert(
            first as u32,
            Cut { repacker, classes: HashMap::default(), pids: HashSet::default() },
        );
    }
    let (mut written, mut spans) = (Written::default(), Spans::<()>::without_nesting());
    scan.try_pass(|event| {
        written.bytes += event.size as u64;
        match event.class.role {
            Role::Begin => {
                let thread = catalog.thread(event);
                let parent = event.parent_id().map(|id| SpanKey { process: thread.process, id });
                written.orphans += u64::from(parent.is_some_and(|it| spans.get(it).is_none()));
                _ = spans.begin(thread, event, ());
            }
            Role::End => _ = spans.end(catalog.thread(event), event),
            Role::Instant | Role::Late => {}
        }
        cuts.get_mut(&catalog.recording(event.trace)).map_or(Ok(()), |cut| cut.add(event))
    })?;
    cuts.into_iter().try_for_each(|(first, cut)| cut.finish(scan, &catalog, first))?;
    Ok(written)
}

/// The new trace is a recording of its own, so that it can be read beside the old. Its times still
/// count from the old one's start.
fn header(old: &Header, choice: &Choice) -> Header {
    let (uuid, mut options) = (Uuid::new_v4(), old.options.clone());
    if let (Some(options), false) = (&mut options, choice.redaction.fields.is_empty()) {
        // These may quote a secret.
        options.retain(|it| !it.starts_with("--filter ") && !it.starts_with("--where "));
    }
    Header {
        format: FORMAT,
        uuid,
        recording: uuid,
        snapshot: false,
        closing: false,
        compressed: false,
        cut: old.cut || choice.selects(),
        options,
        ..old.clone()
    }
}

impl Cut {
    fn add(&mut self, event: &Event) -> Result<()> {
        let new = || self.repacker.writer.classes().intern(Class::clone(event.class));
        let class = *self.classes.entry(event.class_index).or_insert_with(new);
        self.pids.insert(event.pid);
        let header = (class, event.ts, event.tid);
        let fits = self.repacker.add((event.pid, event.cpu), header, |it| it.put(event.body))?;
        ensure!(fits, "an event of {} has grown too large to be stored", event.class.name);
        Ok(())
    }

    /// `first` is the recording's first trace in the scan.
    fn finish(self, scan: &Scan, catalog: &Catalog, first: u32) -> Result<()> {
        let writer = &self.repacker.writer;
        let (times, covers) = (scan.selected_times(), keeps_all_kernel_events(scan, catalog));
        let traces = catalog.journals().iter().zip(times).enumerate();
        for (_, (journal, times)) in traces.filter(|it| catalog.recording(it.0) == first) {
            for entry in journal.names(|pid| self.pids.contains(&pid)) {
                let entry = match entry {
                    Entry::Coverage(old) => {
                        covers.then(|| narrowed(old, times)).flatten().map(Entry::Coverage)
                    }
                    entry => Some(entry),
                };
                entry.iter().for_each(|entry| writer.note(entry));
            }
        }

        let recording = catalog.journals()[first as usize].header.recording;
        let mut totals = scan.reader().totals_of(|it| it == recording);
        let selected = catalog.markers().filter(|it| scan.is_selected(it.0)).map(|it| it.1);
        let selected = HashSet::from_iter(selected.chain([ust_ctf::account::UNKNOWN_MARKER]));
        totals.by_marker.retain(|marker, _| selected.contains(&**marker));
        totals.requests.take_if(|_| scan.selects_part());
        totals.gaps.extend(scan.reader().damage().iter().map(Damage::gap));
        *writer.account() = totals.into_account(writer.header());
        if writer.header().cut {
            let warning = "this is a part that was cut out of a recording; counts of hits that are not in it, such as drops, are of the whole";
            writer.account().apply(Update::Warning(warning.to_owned()));
        }
        Ok(self.repacker.finish()?)
    }
}

/// Whether every event of the selected time that tells of a thread's state is selected.
fn keeps_all_kernel_events(scan: &Scan, catalog: &Catalog) -> bool {
    let mut needed = catalog.classes().filter(|it| !Kind::of(it.1).is_from_program());
    !scan.selects_requests() && needed.all(|(marker, _)| scan.is_selected(marker))
}

fn narrowed(old: Coverage, times: Times) -> Option<Coverage> {
    let until = old.until.into_iter().chain((times.until < u64::MAX).then_some(times.until)).min();
    let since = old.since.max(times.since);
    until.is_none_or(|until| since <= until).then_some(Coverage { since, until, ..old })
}
