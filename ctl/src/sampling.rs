//! The options that choose samples, which `record`, the daemon's traces and `top` share.

use anyhow::{Result, bail, ensure};
use ust_abi::spec::Context;
use ust_perf::{Event, Sampling, Target};

use crate::plain::note;
use crate::words::{self, Misuse};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SampleOptions {
    /// Sample call stacks on an event, such as cpu-clock/250us, page-faults/10 or cycles
    #[arg(long, value_name = "EVENT[/PERIOD]", value_parser = sampling)]
    pub sample: Option<Sampling>,
    /// Sample the kernel's code too, where that is permitted
    #[arg(long)]
    pub kernel: bool,
    /// How much of the stack a sample copies, to unwind code without frame pointers
    /// [default: 16k, less for short periods]
    #[arg(long, value_name = "SIZE", value_parser = stack_copy)]
    pub stack_copy: Option<u32>,
}

impl SampleOptions {
    /// What to ask of a sampler, with `default` for a missing `--sample`.
    pub fn options(&self, default: impl FnOnce() -> Option<Event>) -> ust_perf::Options {
        let sampling = self.sample.or_else(|| default().map(Sampling::from));
        let sized = |it: Sampling| self.stack_copy.map_or(it, |bytes| it.with_stack_copy(bytes));
        ust_perf::Options {
            sampling: sampling.map(sized),
            kernel: self.kernel,
            ..Default::default()
        }
    }
}

/// What the kernel is to add to a trace's markers.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct SamplerOptions {
    /// Record all that `ustctl slow` needs to name the cause of a slow span, as far as you may
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    samples: SampleOptions,
    /// Record when each thread leaves and regains its CPU, and whether it was preempted
    #[arg(long)]
    sched: bool,
}

impl SamplerOptions {
    /// Adds the options that were given. Fails unless this user can sample in that way.
    pub fn apply(&self, options: &mut ust_perf::Options) -> Result<()> {
        let given = self.samples.options(|| None);
        ensure!(
            given.sampling.is_some() || (!given.kernel && self.samples.stack_copy.is_none()),
            Misuse("--kernel and --stack-copy shape samples; add --sample cpu-clock".to_owned())
        );
        options.sampling = given.sampling.or(options.sampling);
        options.kernel |= given.kernel;
        options.sched |= self.sched;
        options.explain |= self.explain;
        ensure!(
            !options.explain || options.sampling.is_none_or(|it| it.event().is_clock()),
            Misuse(
                "--explain needs samples of time; give --sample a clock, as in cpu-clock/500us"
                    .to_owned()
            )
        );
        Ok(options.check()?)
    }
}

/// Running processes, or with none, the command that is about to be launched.
pub fn target(pids: &[u32]) -> Target {
    if pids.is_empty() { Target::Launched } else { Target::Processes(pids.to_vec()) }
}

fn sampling(text: &str) -> Result<Sampling, String> {
    let (name, period) = match text.split_once('/') {
        Some((name, period)) => (name, Some(period)),
        None => (text, None),
    };
    let event = name.parse::<Event>().map_err(|error| error.to_string())?;
    let Some(period) = period else { return Ok(event.into()) };
    let period = match period.parse() {
        Ok(count) => count,
        Err(_) if event.is_clock() => words::time(period)?.as_nanos() as u64,
        Err(_) => return Err(format!("the period of {event} is a count, as in {event}/1000")),
    };
    Sampling::new(event, period).map_err(|error| error.to_string())
}

fn stack_copy(text: &str) -> Result<u32, String> {
    let bytes = u32::try_from(words::size(text)?).ok();
    let most = Sampling::MAX_STACK_COPY;
    bytes.filter(|&it| it <= most).ok_or_else(|| format!("a sample holds at most {}k", most >> 10))
}

/// Fails unless this machine has each hardware counter that `--context` names.
pub fn check_context(context: &[Context]) -> Result<()> {
    let events = context.iter().flat_map(|value| value.name().parse::<Event>());
    let hardware = Vec::from_iter(events.filter(|event| event.is_hardware()));
    match hardware.iter().copied().try_for_each(Event::probe) {
        Err(ust_perf::Error::NoCounter(event)) => bail!(
            "this machine has no hardware counter for {event}; \
             these software events work: task-clock, page-faults, context-switches"
        ),
        probed => probed?,
    }
    if !hardware.is_empty() && ust_perf::is_hybrid() {
        note(
            "this CPU has several kinds of core, and a thread's hardware counters cover one kind; \
             they are unavailable once it has run on another. On Intel, keep the program on the \
             P-cores with `taskset -c $(cat /sys/devices/cpu_core/cpus)`",
        );
    }
    Ok(())
}
