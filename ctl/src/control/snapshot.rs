//! `snapshot` and `recover`. Both only read the rings. They need no daemon, unless it has samples
//! to add.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ust_abi::segment;
use ust_abi::spec::{DEFAULT_NAME, Mode};
use ust_consumerd::config::OutputConfig;
use ust_consumerd::daemon::protocol::Request;
use ust_consumerd::daemon::{Socket, client};
use ust_consumerd::output::{default_root, fresh_folder, next_snapshot_folder, salvage};
use ust_consumerd::{snapshot, vouch};
use ust_control::{Segment, Trace, attach};
use ust_ctf::journal::Header;
use ust_ctf::{Summary, Writer, WriterOptions};

use super::reached::Reached;
use crate::memory;
use crate::plain::{note, print_folder};
use crate::render::units::Count;
use crate::words;

const OUT_OF_MEMORY: &str = "a process's rings are copied whole; allow as much memory as they hold";

#[derive(Debug, clap::Args)]
pub struct Snapshot {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace's name [default: auto, or the process's only trace]
    #[arg(value_parser = words::trace)]
    trace: Option<String>,
    /// Save it to DIR [default: snapshot-N in the trace's folder]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Recover {
    /// The folder that UST_SHM_DIR named when the programs ran
    shm_dir: PathBuf,
    /// Save the events to DIR [default: a fresh folder under ~/.usttraces]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Snapshot {
    pub fn run(self) -> Result<()> {
        memory::exit_when_out(OUT_OF_MEMORY);
        let name = self.trace.map_or_else(|| only_trace(self.pid), Ok)?;
        let reached = Reached::new(self.pid, &name)?;
        let trace = reached.existing()?.clone();
        ensure!(
            trace.spec.settings.area != 0,
            "trace {name:?} has no rings yet; start it with --mode overwrite"
        );
        ensure!(
            trace.spec.settings.mode() == Mode::Overwrite,
            "trace {name:?} is written to disk as it runs; a snapshot needs --mode overwrite"
        );
        let (dir, options) = match self.output {
            Some(dir) => {
                let bound = reached.trusted_config().map(|it| it.writer_options(Mode::Overwrite));
                let is_within = |folder: &PathBuf| {
                    std::path::absolute(&dir).is_ok_and(|dir| dir.starts_with(folder))
                };
                match bound {
                    Ok(bound) if bound.shared_folder.as_ref().is_some_and(is_within) => {
                        (std::path::absolute(dir)?, bound)
                    }
                    _ => (dir, WriterOptions::default()),
                }
            }
            None => {
                let config = reached.trusted_config()?;
                match config.output() {
                    Some(folder) => {
                        (next_snapshot_folder(folder)?, config.writer_options(Mode::Overwrite))
                    }
                    None => (fresh_folder(&default_root()?, self.pid), WriterOptions::default()),
                }
            }
        };
        Writer::check_vacant(&dir)?;
        let events = save(reached, &trace, &dir, &options)?;
        note(format!("saved {}", Count(events).of("event")));
        print_folder(&dir)
    }
}

/// Gives the number of events.
fn save(reached: Reached, trace: &Trace, dir: &Path, options: &WriterOptions) -> Result<u64> {
    let (config, settings) = (OutputConfig::of(&trace.spec), &trace.spec.settings);
    if config.sampler.is_on() {
        let is_served = reached.segments.iter().any(|segment| segment.has_consumer(trace.slot));
        if settings.belongs_to_daemon() && is_served {
            let request = Request::Snapshot {
                trace: trace.uuid(),
                pids: reached.pids(),
                dir: std::path::absolute(dir)?.into(),
                is_bounded: options.max_size.is_some(),
            };
            client::ask(&Socket::exactly(config.socket), &request)?;
            return Ok(Summary::of(dir)?.events);
        }
        note(
            "warning: this snapshot has only markers; samples, switches and waits are added by a \
             --trigger, by the end of the recording, or by a running daemon",
        );
    }
    let segments = reached.segments.into_iter();
    let parts =
        segments.filter_map(|segment| segment.trace(trace.uuid()).map(|own| (segment, own)));
    snapshot::save(parts.collect(), dir, options)
}

fn only_trace(pid: u32) -> Result<String> {
    let traces = attach(pid)?
        .iter()
        .flat_map(Segment::traces)
        .filter(|trace| trace.spec.settings.area != 0)
        .collect::<Vec<_>>();
    let first = traces.first().map_or(DEFAULT_NAME, |trace| &trace.spec.name);
    let is_only = traces.iter().all(|trace| trace.spec.name == first);
    let name = if is_only { first } else { DEFAULT_NAME };
    Ok(name.to_owned())
}

impl Recover {
    pub fn run(self) -> Result<()> {
        memory::exit_when_out(OUT_OF_MEMORY);
        let recordings = find_recordings(&self.shm_dir)?;
        ust_control::sweep_shm_dir(&self.shm_dir);
        ensure!(!recordings.is_empty(), "{:?} holds no segment with a trace", self.shm_dir);
        let dir = self.output.map_or_else(
            || Ok::<_, anyhow::Error>(fresh_folder(&default_root()?, std::process::id())),
            Ok,
        )?;
        Writer::check_vacant(&dir)?;
        let is_alone = recordings.len() == 1;
        for parts in recordings {
            let (segment, trace @ Trace { spec, .. }) = &parts[0];
            // The killed consumer may have written events that it had yet to show to readers. The
            // program could change its config, so no trace but its own is touched.
            if let Ok(config) = vouch::trusted_config(segment, spec)
                && let Some(own) = config.output()
                && Header::load(own).is_ok_and(|header| header.recording == trace.uuid())
                && salvage(own, &WriterOptions { max_size: config.max_size, shared_folder: None })?
            {
                note(format!(
                    "the killed consumer's own trace has been closed, with the events that it had taken: {}",
                    own.display()
                ));
            }
            let what = format!("trace {:?} of {} ({})", spec.name, segment.program(), segment.pid);
            let events = snapshot::save(
                parts,
                &if is_alone { dir.clone() } else { next_snapshot_folder(&dir)? },
                &WriterOptions::default(),
            )?;
            note(format!("recovered {} from {what}", Count(events).of("event")));
        }
        print_folder(&dir)
    }
}

/// The segments in `dir`, grouped by the traces that they hold.
fn find_recordings(dir: &Path) -> Result<Vec<Vec<(Segment, Trace)>>> {
    let mut recordings = BTreeMap::<_, Vec<_>>::new();
    for entry in std::fs::read_dir(dir).with_context(|| format!("cannot read {dir:?}"))? {
        let path = entry?.path();
        match segment::is_named(path.as_os_str().as_bytes(), segment::NAME)
            .then(|| Segment::open(&path, None, |_| None))
        {
            Some(Ok(Some(segment))) => {
                for trace in segment.traces().filter(|trace| trace.spec.settings.area != 0) {
                    recordings.entry(trace.uuid()).or_default().push((segment.reopen()?, trace));
                }
            }
            Some(Err(error)) => note(format!("passing over {path:?}: {error:#}")),
            Some(Ok(None)) => note(format!("passing over {path:?}: it is no segment")),
            None => {}
        }
    }
    Ok(recordings.into_values().collect())
}
