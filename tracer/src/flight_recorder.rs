//! A flight recorder that the program starts and dumps by itself.

use std::io;
use std::path::Path;

use ust_abi::spec::{Action, Rule};
use ust_abi::{limits, pattern};

use crate::live;

const DEFAULT_BUFFER_BYTES: usize = 4 << 20;

/// Keeps the newest events in memory, with no thread, daemon or tool, until the process ends.
///
/// ```no_run
/// let recorder = ust::FlightRecorder::start("*")?;
/// let earlier_hook = std::panic::take_hook();
/// std::panic::set_hook(Box::new(move |panic| {
///     _ = recorder.dump("crash.ust");
///     earlier_hook(panic);
/// }));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Read the file with `ustctl view crash.ust`. The events can also be had from outside, by
/// `ustctl snapshot PID`, and from a core dump, by `ustctl recover CORE`.
///
/// A process has one, which a forked child inherits with empty rings. This value is only a handle:
/// dropping it stops nothing.
#[derive(Clone, Copy, Debug)]
pub struct FlightRecorder(());

impl FlightRecorder {
    /// Starts recording the markers that fit `markers`, in 4 MiB for each CPU. That is a list of
    /// patterns such as `"db/*, http/request"`, or `"*"` for all. Libraries that are loaded later
    /// are included.
    ///
    /// If the recorder is running already, this adds the markers and leaves its size as it is. Where
    /// the tracer is compiled out, or `UST_DISABLE` is set, it succeeds and records nothing.
    ///
    /// # Errors
    /// `InvalidInput` for a pattern that can fit no marker, `OutOfMemory` if the rings cannot be
    /// had, and `ResourceBusy` if the process has no place for another trace.
    pub fn start(markers: &str) -> io::Result<Self> {
        Self::builder(markers).start()
    }

    /// As [`FlightRecorder::start`], with more choices.
    pub fn builder(markers: &str) -> FlightRecorderBuilder {
        let lists = vec![(Action::Enable, markers.to_owned())];
        FlightRecorderBuilder { lists, buffer_bytes: DEFAULT_BUFFER_BYTES }
    }

    /// Writes what the rings hold to one file, which only this user can read. A file of that name is
    /// replaced once the new one is whole. Recording goes on meanwhile, and afterwards.
    ///
    /// It uses neither the allocator nor a lock that the program can hold, and keeps `errno`, so it
    /// may be called in a signal handler or a panic hook.
    ///
    /// # Errors
    /// Those of writing the file; `Unsupported` where the tracer is compiled out or disabled; and
    /// `ENODATA` if `ustctl` has destroyed the recorder.
    pub fn dump(&self, path: impl AsRef<Path>) -> io::Result<()> {
        live::dump(path.as_ref().as_os_str().as_encoded_bytes())
    }
}

/// Describes a [`FlightRecorder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FlightRecorderBuilder {
    lists: Vec<(Action, String)>,
    buffer_bytes: usize,
}

impl FlightRecorderBuilder {
    /// The size of each CPU's ring: at most 1 GiB, and raised to a power of two. A ring takes memory
    /// only as it fills. It is made smaller if the process is near a limit on its memory.
    pub fn buffer_size(self, bytes: usize) -> Self {
        Self { buffer_bytes: bytes, ..self }
    }

    /// Leaves out the markers that fit one of these patterns.
    pub fn exclude(mut self, markers: &str) -> Self {
        self.lists.push((Action::Disable, markers.to_owned()));
        self
    }

    /// # Errors
    /// As for [`FlightRecorder::start`], and `InvalidInput` for a size above 1 GiB.
    pub fn start(self) -> io::Result<FlightRecorder> {
        let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let mut rules = Vec::new();
        for (action, list) in &self.lists {
            for pattern in pattern::list(list) {
                if !pattern.contains(['/', '*']) {
                    return invalid(format!(
                        "{pattern:?} fits no marker; write `channel/event`, \"{pattern}/*\" or \"*\""
                    ));
                }
                rules.push(Rule::new(*action, &pattern));
            }
        }
        if rules.iter().all(|rule| rule.action == Action::Disable) {
            return invalid("no marker is named; \"*\" names all".to_owned());
        }
        if self.buffer_bytes as u64 > limits::RING_BYTES {
            return invalid("a CPU's ring has at most 1 GiB".to_owned());
        }
        live::start_flight_recorder(rules, self.buffer_bytes as u64).map(FlightRecorder)
    }
}
