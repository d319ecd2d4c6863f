//! Holds back what a command prints while the terminal is ours.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::lock;

const KEPT_BYTES: usize = 64 << 10;
/// A command's orphans may keep the pipe open for ever.
const END_TIMEOUT: Duration = Duration::from_millis(500);

pub struct HeldOutput {
    latest: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnected once the pipe has ended.
    ended: Receiver<()>,
}

impl HeldOutput {
    /// Takes the terminal away from `command`.
    pub fn new(command: &mut Command) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        if io::stderr().is_terminal() {
            command.stderr(writer.try_clone()?);
        }
        command.stdin(Stdio::null()).stdout(writer);
        let latest = Arc::new(Mutex::new(VecDeque::<u8>::new()));
        let (reading, ended) = mpsc::channel();
        let kept = Arc::clone(&latest);
        std::thread::spawn(move || {
            let _disconnects_when_the_thread_ends = reading;
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                let mut kept = lock(&kept);
                kept.extend(&bytes[..count]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self { latest, ended })
    }

    /// Prints the last of the command's output, as the command itself would have.
    pub fn print(self) {
        _ = self.ended.recv_timeout(END_TIMEOUT);
        // After a hang-up there is nobody to show it to.
        _ = io::stdout().write_all(lock(&self.latest).make_contiguous());
    }
}
