//! Takes over the terminal, and gives it back however we end.

use std::io::{self, Read, Stdout, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, KeyEvent};

/// Saves the terminal's modes, and closes its output to say that it is ready. When we end normally
/// we send it a line. If its input ends without one, we were killed, and it restores the terminal.
const RESTORER_SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM TSTP TTOU USR1 USR2
modes=$(stty -g <&2)
exec >&-
read -r ended_well || { stty "$modes" <&2; printf '\033[?1049l\033[?25h' >&2; }
"#;

/// A shell that restores the terminal if we are killed. It is started before sampling begins, so
/// that it is not taken for the user's command.
pub struct Restorer(Option<Child>);

impl Restorer {
    /// Without a shell there is no restorer, and `kill -9` leaves the terminal in raw mode.
    pub fn start() -> Self {
        let spawn = || -> io::Result<Child> {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", RESTORER_SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = shell.stderr(io::stdout().as_fd().try_clone_to_owned()?).spawn()?;
            child.stdout.take().map(|mut ready| ready.read_to_end(&mut Vec::new())).transpose()?;
            Ok(child)
        };
        Self(spawn().ok())
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            // Both fail if the shell has died, which does no harm.
            _ = child.stdin.take().map(|mut input| input.write_all(b"\n"));
            _ = child.wait();
        }
    }
}

pub enum Input {
    Nothing,
    Key(KeyEvent),
    HungUp,
}

/// The alternate screen, in raw mode, until this is dropped or a thread panics.
pub struct Screen {
    pub terminal: ratatui::Terminal<CrosstermBackend<Stdout>>,
    _restorer: Restorer,
}

impl Screen {
    pub fn enter(restorer: Restorer) -> anyhow::Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
        Ok(Self { terminal: terminal.context("cannot use the terminal")?, _restorer: restorer })
    }

    /// Waits for `timeout` at most.
    pub fn input(&self, timeout: Duration) -> io::Result<Input> {
        // crossterm spins on a terminal that has hung up, so it is never left to wait.
        for timeout in [Duration::ZERO, timeout] {
            let stdin = io::stdin();
            let mut polled = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
            // A change of size interrupts the wait, and the next drawing follows it.
            _ = poll(&mut polled, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX));
            if polled[0].revents().is_some_and(|events| events.intersects(!PollFlags::POLLIN)) {
                return Ok(Input::HungUp);
            }
            if event::poll(Duration::ZERO)?
                && let Some(key) = event::read()?.as_key_press_event()
            {
                return Ok(Input::Key(key));
            }
        }
        Ok(Input::Nothing)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // After a hang-up there is no terminal to restore.
        _ = self.terminal.show_cursor();
        _ = ratatui::try_restore();
    }
}
