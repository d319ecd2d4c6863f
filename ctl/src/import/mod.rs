//! `ustctl import`: another tracer's CTF, as a trace of ours.

mod babeltrace;
mod event;
mod host;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ust_consumerd::daemon::raise_descriptor_limit;
use ust_consumerd::output::{default_root, fresh_folder};
use ust_ctf::account::GapKind;
use ust_ctf::{Summary, Writer};

use self::babeltrace::{Message, Trace};
use self::host::{Environment, HostTrace};
use crate::gaps;
use crate::plain::{self, note};
use crate::render::units::Count;

/// Events between two updates of the display.
const STRIDE: u64 = 1 << 18;

#[derive(Debug, clap::Args)]
pub struct Import {
    /// A CTF trace, or a folder with traces below it, such as an LTTng session's
    #[arg(value_name = "CTF_DIR")]
    source: PathBuf,
    /// Write the trace to DIR, which must be empty or absent [default: a fresh one under ~/.usttraces]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let folders = ust_ctf::find_foreign_traces(&self.source)?;
        if folders.is_empty() {
            ensure!(
                ust_ctf::find_traces(&self.source).is_err(),
                "{:?} is a ust trace already, which every reader opens as it is",
                self.source
            );
            bail!(
                "{:?} holds no CTF trace: no folder in it has a file named metadata",
                self.source
            );
        }
        let fresh = || default_root().map(|root| fresh_folder(&root, std::process::id()));
        let dir = self.output.map_or_else(fresh, Ok)?;
        Writer::check_vacant(&dir)?;
        // The library keeps a file open for each stream.
        raise_descriptor_limit();

        let mut importer = Importer::new(&dir);
        let read = babeltrace::read(&folders, &mut |message| importer.take(message))?;
        if importer.hosts.is_empty() {
            read?;
            bail!("{:?} holds no events", self.source);
        }
        importer.progress.finish_and_clear();
        for (name, host) in importer.hosts {
            if let Some(&lost) = importer.lost_packets.get(&name) {
                let reason =
                    format!("its tracer lost or overwrote {} of events", Count(lost).of("packet"));
                host.report_gap(GapKind::LostBeforeImport, reason);
            }
            if let Err(error) = &read {
                host.report_gap(GapKind::FilesDamaged, format!("the import ended early; {error}"));
            }
            host.finish()?;
        }
        summarize(&dir)?;
        ensure!(
            read.is_ok(),
            "{:?} is damaged, so only the events before the damage were imported",
            self.source
        );
        Ok(())
    }
}

fn summarize(dir: &Path) -> Result<()> {
    let (Summary { events, totals, .. }, place) = (Summary::of(dir)?, plain::shell_word(dir));
    note(format!(
        "imported {}, {} dropped, to {place}",
        Count(events).of("event"),
        Count(totals.all.dropped)
    ));
    gaps::warn(&totals.gaps);
    totals.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    note(format!("next: ustctl stats {place}"));
    Ok(())
}

struct Importer<'a> {
    dir: &'a Path,
    /// By [`Trace::id`]. All streams begin before the first event.
    environments: HashMap<usize, Environment>,
    hosts: BTreeMap<String, HostTrace>,
    /// By host.
    lost_packets: BTreeMap<String, u64>,
    events: u64,
    progress: ProgressBar,
}

impl<'a> Importer<'a> {
    fn new(dir: &'a Path) -> Self {
        let style = ProgressStyle::with_template("importing: {human_pos} events")
            .expect("the template is valid");
        let progress =
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            dir,
            environments: HashMap::default(),
            hosts: BTreeMap::new(),
            lost_packets: BTreeMap::new(),
            events: 0,
            progress,
        }
    }

    fn take(&mut self, message: Message<'_>) -> Result<()> {
        match message {
            Message::StreamBegins(trace) => {
                self.environments.entry(trace.id()).or_insert_with(|| Environment {
                    host: trace.environment(c"hostname").unwrap_or_default(),
                    name: trace.environment(c"trace_name"),
                    pid: trace.environment(c"vpid").and_then(|pid| pid.parse().ok()),
                    program: trace.environment(c"procname"),
                });
            }
            Message::Event(event) => {
                let (host, environment) = self.host(event.trace, event.ns)?;
                host.add(&event, environment)?;
                self.events += 1;
                if self.events.is_multiple_of(STRIDE) {
                    self.progress.set_position(self.events);
                }
            }
            Message::LostEvents { trace, count, during } => {
                self.host(trace, during.as_ref().map(|it| it.start))?.0.lose_events(count, during);
            }
            Message::LostPackets { trace, count } => {
                let lost = self
                    .lost_packets
                    .entry(self.environments[&trace.id()].host.clone())
                    .or_default();
                *lost = lost.saturating_add(count.unwrap_or(1));
            }
        }
        Ok(())
    }

    /// The trace of the host that `trace` is from. With several hosts, each has a folder.
    fn host(
        &mut self,
        trace: Trace<'_>,
        ns: Option<i64>,
    ) -> Result<(&mut HostTrace, &Environment)> {
        let environment = &self.environments[&trace.id()];
        let host = match self.hosts.entry(environment.host.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let names = BTreeSet::from_iter(self.environments.values().map(|it| &it.host));
                let number = names.range::<&String, _>(..=&environment.host).count();
                let dir = if names.len() == 1 {
                    self.dir.to_owned()
                } else {
                    self.dir.join(format!("host-{number}"))
                };
                place.insert(HostTrace::create(&dir, environment, ns.unwrap_or(0))?)
            }
        };
        Ok((host, environment))
    }
}
