//! `ustctl tail`: events as they happen, with no file.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use ust_abi::spec::Spec;
use ust_consumerd::config::OutputConfig;
use ust_consumerd::output::Output;
use ust_consumerd::recording::{Listener, Recording};
use ust_ctf::Event;
use ust_requests::{Thread, Tracker};

use crate::content::ContentOptions;
use crate::lttng::DropIn;
use crate::plain::note;
use crate::record::session::{RecordingRequest, Session};
use crate::record::target::Target;
use crate::render::units::Count;
use crate::render::{Renderer, TraceContext};
use crate::selection::Selection;

const TICK: Duration = Duration::from_millis(100);
/// A terminal cannot show more than this holds before it is stale.
const RING_BYTES: u64 = 1 << 20;
/// With `--where`, few of the events reach the terminal.
const RING_BYTES_WITH_WHERE: u64 = 8 << 20;

#[derive(Debug, clap::Args)]
pub struct Tail {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    content: ContentOptions,
    /// Print a JSON object for each event; the command's own output goes to stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    drop_in: DropIn,
    #[command(flatten)]
    target: Target,
}

impl Tail {
    pub fn run(self) -> Result<ExitCode> {
        self.drop_in.check(&self.target)?;
        let ring_bytes =
            self.content.requests.condition.as_ref().map_or(RING_BYTES, |_| RING_BYTES_WITH_WHERE);
        let mut request = RecordingRequest::live("tail", ring_bytes, self.selection);
        let mut config = OutputConfig::default();
        self.content.apply(&mut request.spec, &mut config)?;
        config.store(&mut request.spec);
        request.mentions.content = self.content;
        let failure = Arc::new(OnceLock::new());
        request.listener = Some(Box::new(Printer::new(self.json, Arc::clone(&failure))));
        let open = |spec: &Spec| Ok(Output::to_reader(spec, None));
        let mut session = Session::start(request, &self.target.pids(false)?, open, |_| Ok(()))?;
        if let Some(mut command) = self.target.command() {
            if self.json {
                command.stdout(io::stderr());
            }
            session.launch(command, self.drop_in)?;
        } else if self.target.all {
            session.follow_user()?;
        }
        while session.wait(TICK) && failure.get().is_none() {}
        session.end();
        session.recording.finish_output();
        session.warnings().into_iter().for_each(|warning| note(format!("warning: {warning}")));
        let gaps = session.recording.output.with_account(|account| account.gaps());
        crate::gaps::explain(&gaps);
        match (session.exit_code(!gaps.is_empty()), failure.get()) {
            (ExitCode::SUCCESS, Some(error)) => {
                Err(io::Error::new(error.kind(), error.to_string()).into())
            }
            (status, _) => Ok(status),
        }
    }
}

/// The terminal may block. Since this has a thread of its own, signals are still heard.
struct Printer {
    renderer: Renderer,
    tracker: Tracker,
    context: Option<TraceContext>,
    lines: Vec<u8>,
    dropped: u64,
    /// Why it could not print. That ends the recording.
    failure: Arc<OnceLock<io::Error>>,
}

impl Printer {
    fn new(json: bool, failure: Arc<OnceLock<io::Error>>) -> Self {
        let (tracker, context, lines, dropped) = Default::default();
        Self { renderer: Renderer::for_stdout(json), tracker, context, lines, dropped, failure }
    }
}

impl Listener for Printer {
    fn event(&mut self, event: &Event<'_>, recording: &Recording) {
        let context =
            self.context.get_or_insert_with(|| TraceContext::of(&recording.output.header));
        let tracked = self.tracker.add(Thread::of_live(event), event);
        self.tracker.take_abandoned();
        self.renderer.line(event, &tracked, context, &mut self.lines);
    }

    fn tick(&mut self, recording: &Recording) {
        if let Err(error) = io::stdout().write_all(&std::mem::take(&mut self.lines)) {
            self.failure.get_or_init(|| error);
        }
        if self.failure.get().is_none() {
            recording.report.take_messages().into_iter().for_each(note);
            let before = std::mem::replace(&mut self.dropped, recording.dropped());
            if self.dropped > before {
                note(format!("{} dropped", Count(self.dropped - before).of("event")));
            }
        }
    }
}
