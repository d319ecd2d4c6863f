//! What a sampler is asked for.

use crate::error::Error;
use crate::event::Sampling;
use crate::kernel::Subject;
use crate::watch;

/// With no sampling and no `sched`, a sampler only follows mappings, to name addresses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub sampling: Option<Sampling>,
    /// Sample the kernel's code too.
    pub kernel: bool,
    /// Record context switches.
    pub sched: bool,
}

impl Options {
    /// Fails, with the reason, unless this user can sample in this way on this machine.
    pub fn check(&self) -> Result<(), Error> {
        self.sampling.map_or(Ok(()), |sampling| watch::probe(sampling, self.kernel))
    }

    /// Tasks come first.
    pub(crate) fn subjects(&self) -> Vec<Subject> {
        let samples =
            self.sampling.map(|sampling| Subject::Samples { sampling, kernel: self.kernel });
        let switches = self.sched.then_some(Subject::Switches);
        [Some(Subject::Tasks), samples, switches].into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    /// Each command that the calling thread spawns from now on, from its first instruction.
    Launched,
    /// Running processes, with their present and future threads and descendants.
    Processes(Vec<u32>),
    /// Every process that the user may watch, now or later.
    All,
}
