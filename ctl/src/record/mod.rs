//! `ustctl record`: a trace of a command or of running processes, with no daemon.

mod family;
pub mod invitation;
pub mod launch;
pub mod options;
pub mod preload;
mod profiler;
mod progress;
pub mod rescue;
pub mod session;
mod socket_file;
mod summary;
pub mod target;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ust_abi::spec::Context::Ip;
use ust_abi::spec::Mode;
use ust_consumerd::config::OutputConfig;
use ust_consumerd::output::{Output, default_root, fresh_folder};

use self::options::{TraceOptions, new_spec};
use self::preload::Preloads;
use self::progress::Progress;
use self::session::{RecordingRequest, Session};
use self::target::Target;
use crate::lttng::DropIn;
use crate::plain::note;
use crate::selection::Selection;
use crate::words::Misuse;
use crate::{otlp, read, sampling, words};

const TICK: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
pub struct Record {
    #[command(flatten)]
    selection: Selection,
    /// Print the events when the recording ends
    #[arg(long)]
    view: bool,
    /// Stop recording after TIME, then wait for the command
    #[arg(long, value_name = "TIME", value_parser = words::time)]
    duration: Option<Duration>,
    /// Go on until the last descendant has ended, as for a command that daemonizes
    #[arg(long)]
    follow: bool,
    /// The trace's name in the traced processes [default: record-PID]
    #[arg(long, value_name = "TRACE", value_parser = words::trace)]
    name: Option<String>,
    /// Also send the spans to an OpenTelemetry backend, by OTLP/HTTP [default URL: from the OTEL_* variables]
    #[arg(long, value_name = "URL", value_parser = otlp::Url::parse)]
    otlp: Option<Option<otlp::Url>>,
    #[command(flatten)]
    options: TraceOptions,
    #[command(flatten)]
    preloads: Preloads,
    #[command(flatten)]
    drop_in: DropIn,
    #[command(flatten)]
    target: Target,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        self.drop_in.check(&self.target)?;
        let mut spec =
            new_spec(&self.name.unwrap_or_else(|| format!("record-{}", std::process::id())));
        let mut folder = OutputConfig::default();
        self.options.apply(&mut spec, &mut folder)?;
        ensure!(
            !self.preloads.functions || (spec.settings.every <= 1 && spec.settings.rate == 0),
            Misuse("--every and --rate would part the entries of calls from their exits; to record fewer, use --min-duration, --depth, --function or --skip-function".to_owned())
        );
        folder.call_flags = self.preloads.calls.filter().flags();
        let pids = &self.target.pids(folder.sampler.is_on())?;
        if folder.output.is_none() {
            let root = folder.root.clone().map(PathBuf::from).map_or_else(default_root, Ok)?;
            let pid = pids.first().copied().unwrap_or_else(std::process::id);
            folder.output = Some(fresh_folder(&root, pid).into());
        }
        folder.store(&mut spec);
        let dir = folder.output().context("the trace has no folder")?;
        let mut command = self.target.command();
        let wakes = folder.sampler.explain && !folder.sampler.sees_wakers();
        let preloads = Preloads { wakes, ..self.preloads };
        command.iter_mut().try_for_each(|command| preloads.apply(command))?;

        ensure!(
            self.otlp.is_none() || spec.settings.mode() != Mode::Overwrite,
            Misuse("--otlp sends spans as they end, and a flight recorder reads none; export its snapshots".to_owned())
        );
        let (listener, delivery) = self.otlp.map(otlp::live::prepare).transpose()?.unzip();
        let request = RecordingRequest {
            spec,
            selection: self.selection,
            mentions: self.options.mentions(),
            listener,
            tracer_is_optional: folder.sampler.is_on(),
        };
        let has_addresses =
            preloads.functions || preloads.malloc || self.options.context.contains(&Ip);
        // The sampler comes first, or the first spans would have no explanation.
        let watched = if self.target.all {
            ust_perf::Target::Processes(Vec::new())
        } else {
            sampling::target(pids)
        };
        let mut session = Session::start(request, pids, Output::to_disk, |recording| {
            profiler::start(recording, &watched, has_addresses)
        })?;
        command.map(|command| session.launch(command, self.drop_in)).transpose()?;
        if self.target.all {
            session.follow_user()?;
        }
        if self.follow {
            session.follow_descendants();
        }
        self.duration.into_iter().for_each(|duration| session.limit(duration));
        let mut progress = Progress::new();
        while session.wait(TICK) {
            progress.show(&session.recording);
        }
        session.end();
        profiler::finish(&session.recording);
        session.recording.finish_output();

        progress.clear();
        session.warnings().into_iter().for_each(|warning| note(format!("warning: {warning}")));
        let elapsed = progress.finish(&session.recording);
        let summary = summary::read_back(&session.recording, dir);
        delivery.into_iter().flat_map(otlp::live::Delivery::wait).for_each(note);
        summary::print(&summary, &session.recording, dir, elapsed, !self.view);
        if preloads.functions && !summary::has_calls(&session.recording) {
            note(match folder.call_flags.is_empty() {
                true => "no call was recorded; build the program with -finstrument-functions",
                false => {
                    "no call was recorded; check the filters, and that the program was built with -finstrument-functions and has its symbols"
                }
            });
        }
        let status = session.exit_code(!summary.totals.gaps.is_empty());
        match self.view.then(|| read::view(dir)) {
            Some(Err(error)) if status == ExitCode::SUCCESS => Err(error),
            _ => Ok(status),
        }
    }
}
