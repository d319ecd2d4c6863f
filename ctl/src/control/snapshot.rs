//! `snapshot`. It only reads the rings, and needs no daemon, unless that has samples to add.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ust_abi::spec::{DEFAULT_NAME, Mode};
use ust_consumerd::config::OutputConfig;
use ust_consumerd::daemon::protocol::Request;
use ust_consumerd::daemon::{Socket, client};
use ust_consumerd::output::{default_root, fresh_folder, next_snapshot_folder};
use ust_consumerd::snapshot;
use ust_control::{Segment, Trace, attach};
use ust_ctf::{Summary, Writer, WriterOptions};

use super::reached::Reached;
use crate::memory;
use crate::plain::{note, print_folder};
use crate::recover::OUT_OF_MEMORY;
use crate::render::units::Count;
use crate::words;

#[derive(Debug, clap::Args)]
pub struct Snapshot {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace's name [default: auto, or the process's only flight recorder]
    #[arg(value_parser = words::trace)]
    trace: Option<String>,
    /// Save it to DIR [default: snapshot-N in the trace's folder]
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
    let mut traces = attach(pid)?
        .iter()
        .flat_map(Segment::traces)
        .filter(|trace| trace.spec.settings.area != 0)
        .collect::<Vec<_>>();
    let is_flight_recorder = |trace: &Trace| trace.spec.settings.mode() == Mode::Overwrite;
    if traces.iter().any(is_flight_recorder) {
        traces.retain(is_flight_recorder);
    }
    let first = traces.first().map_or(DEFAULT_NAME, |trace| &trace.spec.name);
    let is_only = traces.iter().all(|trace| trace.spec.name == first);
    let name = if is_only { first } else { DEFAULT_NAME };
    Ok(name.to_owned())
}
