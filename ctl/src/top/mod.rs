//! `ustctl top`: the hottest functions and the busiest markers, live.

mod held_output;
mod hotspots;
mod markers;
mod report;
mod terminal;
mod view;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ust_analysis::weighing::Basis;
use ust_consumerd::output::Item;
use ust_control::procfs;
use ust_ctf::{Classes, Decoder};
use ust_perf::{Event, Sampler};

use self::held_output::HeldOutput;
use self::hotspots::{Hotspots, SampleSink};
use self::markers::{Markers, Row};
use self::report::{Order, Report};
use self::terminal::{Input, Restorer, Screen};
use self::view::View;
use crate::lttng::DropIn;
use crate::plain::{Plain, note};
use crate::profile::Weighing;
use crate::record::session::Session;
use crate::record::target::Target;
use crate::sampling::{self, SampleOptions};
use crate::selection::Selection;

const TICK: Duration = Duration::from_secs(1);
/// The figures are of this many ticks.
const WINDOW: usize = 5;
/// How long a signal may go unheard while we wait for a key.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RING_BYTES: u64 = 4 << 20;

#[derive(Debug, clap::Args)]
#[command(mut_arg("all", |it| it.help("Watch every process that you may, those started later included")))]
#[command(mut_arg("off_cpu", |it| it.conflicts_with_all(["sample", "kernel", "stack_copy"])))]
pub struct Top {
    #[command(flatten)]
    samples: SampleOptions,
    #[command(flatten)]
    weighing: Weighing,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    drop_in: DropIn,
    #[command(flatten)]
    target: Target,
}

/// Why the display ended.
#[derive(PartialEq)]
enum Ending {
    UserQuit,
    SessionEnded,
}

impl Top {
    pub fn run(self) -> Result<ExitCode> {
        let best =
            || Some(if Event::CYCLES.probe().is_ok() { Event::CYCLES } else { Event::CPU_CLOCK });
        let options = match self.weighing.basis() {
            Basis::Samples => self.samples.options(best),
            Basis::BlockedTime => ust_perf::Options { waits: true, ..Default::default() },
        };
        let pids = self.target.pids(true)?;
        let title = self.title(&pids);
        options.check()?;
        self.drop_in.check(&self.target)?;
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let restorer = (io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb)
            .then(Restorer::start);

        let (mut session, items) = Session::live("top", RING_BYTES, self.selection, &pids, true)?;
        let mut figures =
            Figures::new(self.weighing, items, Arc::clone(&session.recording.output.classes));
        let watched = if self.target.all {
            session.follow_everyone();
            ust_perf::Target::All
        } else {
            sampling::target(&pids)
        };
        let sampler =
            Sampler::start(options, &watched, figures.samples.clone(), Default::default())
                .inspect_err(|_| session.end())?;
        let mut command = self.target.command();
        let held_output = command.as_mut().filter(|_| restorer.is_some()).map(HeldOutput::new);
        let held_output = held_output.transpose().inspect_err(|_| session.end())?;
        let launched = command.map(|command| session.launch(command, self.drop_in)).transpose()?;

        let ending = match restorer {
            Some(restorer) => display(&mut session, &mut figures, restorer, title),
            None => print_each_tick(&mut session, &mut figures),
        };
        session.end();
        let shown = ending.and_then(|ending| {
            if ending == Ending::UserQuit {
                // The terminal, being raw, has not passed Ctrl-C on.
                let interrupt = |pid| _ = kill(Pid::from_raw(pid as i32), Signal::SIGINT);
                procfs::family(launched).into_iter().for_each(interrupt);
                // Dropping the sampler would wait for symbols that will never be shown.
                std::mem::forget(sampler);
                return Ok(());
            }
            sampler.finish();
            figures.tick(&session);
            figures.print()
        });
        session.warnings().into_iter().for_each(|warning| note(format!("warning: {warning}")));
        let has_missed_all = session.has_missed_all();
        let status = session.exit_code(has_missed_all);
        if let Some(held_output) = held_output {
            held_output.print();
        }
        if status == ExitCode::SUCCESS {
            shown?;
        }
        Ok(status)
    }

    fn title(&self, pids: &[u32]) -> String {
        let name = |&pid| format!("{pid} ({})", procfs::thread_name(pid, pid).unwrap_or_default());
        let words = self.target.command.iter().map(|word| word.to_string_lossy().into_owned());
        let whom = words.chain(pids.iter().map(name)).collect::<Vec<_>>().join(" ");
        let whom = if self.target.all { "all processes" } else { &whom };
        format!("ust top, last {:?}: {}", TICK * WINDOW as u32, Plain(whom))
    }
}

/// All that is shown, as of the latest tick.
struct Figures {
    samples: Arc<SampleSink>,
    hotspots: Hotspots,
    markers: Arc<Mutex<Markers>>,
    rows: Vec<Row>,
    ticked: Instant,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Figures {
    /// Counts the session's markers on a thread of its own, which a slow terminal cannot hold up.
    fn new(weighing: Weighing, items: Receiver<Item>, classes: Arc<Classes>) -> Self {
        let markers = Arc::new(Mutex::new(Markers::new()));
        let (counted, mut decoder) = (Arc::clone(&markers), Decoder::default());
        std::thread::spawn(move || {
            for item in items {
                let mut markers = lock(&counted);
                match item {
                    Item::Packet(packet) => {
                        decoder.events(&classes, &packet).for_each(|event| markers.add(&event))
                    }
                    Item::Update(update) => markers.count_drops(update),
                }
            }
        });
        Self {
            samples: SampleSink::new(weighing.basis()).into(),
            hotspots: Hotspots::new(weighing),
            markers,
            rows: Vec::new(),
            ticked: Instant::now(),
        }
    }

    fn until_tick(&self) -> Duration {
        TICK.saturating_sub(self.ticked.elapsed())
    }

    fn tick(&mut self, session: &Session) {
        self.ticked = Instant::now();
        self.hotspots.tick(&self.samples);
        self.rows = lock(&self.markers).tick();
        if let Some(message) = session.recording.report.take_messages().pop() {
            self.hotspots.warning = Some(message);
        }
    }

    fn report(&self, order: Order) -> Report {
        Report::new(&self.hotspots, &self.rows, order)
    }

    fn print(&mut self) -> Result<()> {
        if let Some(text) = self.hotspots.warning.take() {
            note(format!("warning: {text}"));
        }
        Ok(self
            .report(Order::default())
            .print(&mut io::stdout().lock(), &self.hotspots.functions)?)
    }
}

fn print_each_tick(session: &mut Session, figures: &mut Figures) -> Result<Ending> {
    while session.wait(figures.until_tick().min(SIGNAL_CHECK_INTERVAL)) {
        if figures.until_tick().is_zero() {
            figures.tick(session);
            figures.print()?;
        }
    }
    Ok(Ending::SessionEnded)
}

fn display(
    session: &mut Session,
    figures: &mut Figures,
    restorer: Restorer,
    title: String,
) -> Result<Ending> {
    let (mut screen, mut view) = (Screen::enter(restorer)?, View::new(title));
    let mut report = figures.report(view.order);
    while session.wait(Duration::ZERO) {
        screen.terminal.draw(|frame| view.draw(frame, &report, &figures.hotspots.functions))?;
        let order = view.order;
        match screen.input(SIGNAL_CHECK_INTERVAL)? {
            Input::Key(key) if view.press(key, &report) => {}
            Input::Key(_) | Input::HungUp => return Ok(Ending::UserQuit),
            Input::Nothing => {}
        }
        let is_due = figures.until_tick().is_zero();
        if is_due {
            figures.tick(session);
        }
        if (is_due && !view.paused) || view.order != order {
            report = figures.report(view.order);
        }
    }
    Ok(Ending::SessionEnded)
}
