//! What `record` says while it runs, and when it has ended.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::termios::{self, LocalFlags};
use ust_consumerd::recording::Output;

use crate::plain::{self, note};
use crate::render::units::{Count, Nanos, PerSecond};

const REDRAW: Duration = Duration::from_millis(500);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    began: Instant,
    /// When the line was drawn, and the events by then.
    last: (Instant, u64),
    is_terminal: bool,
    is_drawn: bool,
}

impl Progress {
    pub fn new() -> Self {
        let began = Instant::now();
        Self { began, last: (began, 0), is_terminal: io::stderr().is_terminal(), is_drawn: false }
    }

    pub fn show(&mut self, output: &Output) {
        self.pass_on_messages(output);
        if !self.is_terminal || self.last.0.elapsed() < REDRAW || is_taken() {
            return;
        }
        let (events, dropped) = (output.events.load(Relaxed), output.dropped.load(Relaxed));
        let rate = PerSecond((events - self.last.1) as f64 / self.last.0.elapsed().as_secs_f64());
        let state = match output.keeps_snapshots() {
            true => format!(
                "into the rings, {} saved",
                Count(output.snapshots.load(Relaxed)).of("snapshot")
            ),
            false => format!("{}, {rate}, {} dropped", Count(events).of("event"), Count(dropped)),
        };
        // The cursor goes back, so that the command's own output takes the line.
        _ = write!(io::stderr(), "{CLEAR_LINE}recording {state} (Ctrl-C ends it)\r");
        (self.last, self.is_drawn) = ((Instant::now(), events), true);
    }

    fn pass_on_messages(&mut self, output: &Output) {
        for message in output.take_messages() {
            self.clear();
            note(message);
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }

    pub fn summarize(mut self, output: &Output, dir: &Path, with_next_step: bool) {
        self.clear();
        self.pass_on_messages(output);
        let (events, dropped) = (output.events.load(Relaxed), output.dropped.load(Relaxed));
        let (elapsed, place) =
            (Nanos(self.began.elapsed().as_nanos() as u64), plain::shell_word(dir));
        let snapshots = match output.snapshots.load(Relaxed) {
            0 => String::new(),
            count => format!(" and {}", Count(count).of("triggered snapshot")),
        };
        note(format!(
            "recorded {}{snapshots} in {elapsed}, {} dropped, to {place}",
            Count(events).of("event"),
            Count(dropped)
        ));
        if let Some(failure) = output.failure() {
            note(format!("the trace is incomplete: {failure}"));
        } else if dropped > 0 {
            note("to drop fewer, use a larger --buffer-size, --mode block or --filter");
        }
        if events == 0 {
            note("warning: the trace holds no events");
        } else if with_next_step {
            note(format!("next: ustctl view {place}"));
        }
    }
}

/// A shell or an editor that draws on the terminal itself has turned its line editing off.
fn is_taken() -> bool {
    termios::tcgetattr(io::stderr())
        .is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}
