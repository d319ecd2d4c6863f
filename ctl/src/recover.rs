//! `recover`: makes traces of the rings that programs have left under `UST_SHM_DIR`, in a core or in
//! a dump. The readers do the same with a file that they are given.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ust_abi::segment;
use ust_abi::spec::Mode;
use ust_consumerd::output::{default_root, fresh_folder, next_snapshot_folder, salvage};
use ust_consumerd::{snapshot, vouch};
use ust_control::{Segment, Trace, open_remains};
use ust_ctf::journal::Header;
use ust_ctf::{Summary, Writer, WriterOptions};

use crate::plain::{note, print_folder};
use crate::render::units::Count;
use crate::{gaps, memory};

pub const OUT_OF_MEMORY: &str =
    "a process's rings are copied whole; allow as much memory as they hold";

/// One trace, in each of the segments that hold it.
type Parts = Vec<(Segment, Trace)>;

#[derive(Debug, clap::Args)]
pub struct Recover {
    /// The folder that UST_SHM_DIR named when the programs ran, a core, or a flight recorder's dump
    #[arg(value_name = "SHM_DIR|CORE|DUMP")]
    source: PathBuf,
    /// Save the events to DIR [default: a fresh folder under ~/.usttraces]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Recover {
    pub fn run(self) -> Result<()> {
        memory::exit_when_out(OUT_OF_MEMORY);
        let source = &self.source;
        let recordings = if source.is_dir() { in_folder(source) } else { in_file(source) }?;
        let fresh = || anyhow::Ok(fresh_folder(&default_root()?, std::process::id()));
        let dir = self.output.map_or_else(fresh, Ok)?;
        Writer::check_vacant(&dir)?;
        let is_alone = recordings.len() == 1;
        let cut =
            recordings.iter().flatten().find_map(|it| it.0.remains.clone().filter(|it| it.is_cut));
        for parts in recordings {
            let (segment, trace @ Trace { spec, .. }) = &parts[0];
            if segment.remains.is_none() {
                close_consumers_trace(segment, trace)?;
            }
            let what = format!("trace {:?} of {} ({})", spec.name, segment.program(), segment.pid);
            let events = save(parts, &dir, is_alone)?;
            note(format!("recovered {} from {what}", Count(events).of("event")));
        }
        print_folder(&dir)?;
        if let Some(remains) = cut {
            gaps::explain(&Summary::of(&dir)?.totals.gaps);
            anyhow::bail!(
                "the {} is cut off; what it still has was recovered",
                remains.kind.name()
            );
        }
        Ok(())
    }
}

/// Saves the flight recorders of a dump or a core as traces in `dir`.
pub fn unpack(file: &Path, dir: &Path) -> Result<()> {
    in_file(file)?.into_iter().try_for_each(|parts| save(parts, dir, false).map(drop))
}

/// Gives the number of events.
fn save(parts: Parts, dir: &Path, is_alone: bool) -> Result<u64> {
    let own = if is_alone { dir.to_owned() } else { next_snapshot_folder(dir)? };
    snapshot::save(parts, &own, &WriterOptions::default())
}

/// A killed consumer may have written events that it had yet to show to readers. The program could
/// change its config, so no trace but its own is touched.
fn close_consumers_trace(segment: &Segment, trace: &Trace) -> Result<()> {
    if let Ok(config) = vouch::trusted_config(segment, &trace.spec)
        && let Some(own) = config.output()
        && Header::load(own).is_ok_and(|header| header.recording == trace.uuid())
        && salvage(own, &WriterOptions { max_size: config.max_size, shared_folder: None })?
    {
        note(format!(
            "the killed consumer's own trace has been closed, with the events that it had taken: {}",
            own.display()
        ));
    }
    Ok(())
}

fn in_file(path: &Path) -> Result<Vec<Parts>> {
    let segments = open_remains(path)?;
    let recordings = by_trace(&segments, |trace| trace.spec.settings.mode() == Mode::Overwrite)?;
    let why = match segments.iter().flat_map(|it| &it.remains).any(|remains| remains.is_cut) {
        true => "it is cut off, and no flight recorder is in what is left",
        false => {
            "the program had no flight recorder; have it call ust::FlightRecorder::start or ust_flight_recorder_start, or record it with --mode overwrite"
        }
    };
    ensure!(!recordings.is_empty(), "{path:?} has no events: {why}");
    Ok(recordings)
}

fn in_folder(dir: &Path) -> Result<Vec<Parts>> {
    let mut segments = Vec::new();
    for entry in std::fs::read_dir(dir).with_context(|| format!("cannot read {dir:?}"))? {
        let path = entry?.path();
        if segment::is_named(path.as_os_str().as_bytes(), segment::NAME) {
            match Segment::open(&path, None, |_| None) {
                Ok(Some(segment)) if segment.traces().next().is_some() => segments.push(segment),
                Ok(Some(_)) => {}
                Ok(None) => note(format!("passing over {path:?}: it is no segment")),
                Err(error) => note(format!("passing over {path:?}: {error:#}")),
            }
        }
    }
    let recordings = by_trace(&segments, |_| true)?;
    ust_control::sweep_shm_dir(dir);
    ensure!(!recordings.is_empty(), "{dir:?} holds no segment with a trace");
    Ok(recordings)
}

/// The traces that have rings and are wanted.
fn by_trace(segments: &[Segment], is_wanted: impl Fn(&Trace) -> bool) -> Result<Vec<Parts>> {
    let mut recordings = BTreeMap::<_, Parts>::new();
    for segment in segments {
        for trace in segment.traces().filter(|it| it.spec.settings.area != 0 && is_wanted(it)) {
            recordings.entry(trace.uuid()).or_default().push((segment.reopen()?, trace));
        }
    }
    Ok(recordings.into_values().collect())
}
