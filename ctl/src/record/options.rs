//! The options that shape a trace, which `record`, `create-trace` and `start-trace` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ust_abi::pattern::EXPLAIN_CHANNEL;
use ust_abi::spec::{Action, Clock, Context, Flag, Mode, Rule, Settings, Shape, Spec, State};
use ust_abi::{host, limits};
use ust_capture::clock;
use ust_consumerd::config::OutputConfig;
use ust_ctf::Writer;
use ust_ctf::journal::CtfVersion;
use ust_filter::Trigger;
use uuid::Uuid;

use crate::content::ContentOptions;
use crate::sampling::SamplerOptions;
use crate::selection::Mentions;
use crate::words::{self, Misuse};

/// Below this, a trace's working files leave no room for events.
const LEAST_MAX_SIZE: u64 = 1 << 20;

/// Takes the name of one of `all`.
fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |typed: String| {
        all.iter().copied().find(|&it| name(it) == typed).ok_or("no such value")
    };
    PossibleValuesParser::new(all.iter().map(|&it| name(it))).try_map(named)
}

fn ring_size(text: &str) -> Result<u64, String> {
    let sizes = u64::from(limits::MIN_SUBBUF_BYTES)..=limits::RING_BYTES;
    Some(words::size(text)?)
        .filter(|size| sizes.contains(size))
        .ok_or_else(|| "a buffer's size is from 4k to 1G".to_owned())
}

fn max_size(text: &str) -> Result<u64, String> {
    Some(words::size(text)?)
        .filter(|&size| size >= LEAST_MAX_SIZE)
        .ok_or_else(|| "the least is 1M".to_owned())
}

fn trigger(text: &str) -> Result<String> {
    Ok(text.parse::<Trigger>()?.to_string())
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TraceOptions {
    /// Write the trace to DIR, which must be empty or absent
    #[arg(short, long, value_name = "DIR", conflicts_with = "output_root")]
    pub output: Option<PathBuf>,
    /// Write it to a fresh HOST-TIMESTAMP-PID under DIR [default: ~/.usttraces]
    #[arg(long, value_name = "DIR")]
    pub output_root: Option<PathBuf>,
    /// Keep only the newest data that fits SIZE (in all of --output-root, if given)
    #[arg(long, value_name = "SIZE", value_parser = max_size)]
    pub max_size: Option<u64>,
    /// The version of CTF to write [default: 1.8]
    #[arg(long, value_parser = one_of(&[CtfVersion::V1_8, CtfVersion::V2], |v| if v == CtfVersion::V2 { "2" } else { "1.8" }))]
    pub ctf: Option<CtfVersion>,
    /// Compress the trace with zstd. For other CTF readers, `ustctl export --format ctf` unpacks it
    #[arg(long)]
    pub compress: bool,
    /// Each CPU's ring, raised to a power of two [default: 16M, less on many CPUs]
    #[arg(long, value_name = "SIZE", value_parser = ring_size)]
    pub buffer_size: Option<u64>,
    /// What a full ring does: count a drop, make the program wait, or lose its oldest events [default: discard]
    #[arg(long, value_parser = one_of(Mode::ALL, Mode::name))]
    pub mode: Option<Mode>,
    /// How long a program in block mode waits for a consumer that makes no progress [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = words::time)]
    pub block_timeout: Option<Duration>,
    /// Have programs fault in and lock their rings at the start, so that no marker makes a fault or a system call
    #[arg(long)]
    pub realtime: bool,
    /// The clock that programs read for each event [default: tsc where the kernel uses it]
    #[arg(long, value_parser = one_of(Clock::ALL, Clock::name))]
    pub clock: Option<Clock>,
    /// Keep one hit of each marker in N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub every: Option<u64>,
    /// Keep at most N hits of each marker a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Add these values of its thread to each event
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = one_of(Context::ALL, Context::name))]
    pub context: Vec<Context>,
    /// Save a snapshot when such an event occurs; implies --mode overwrite
    #[arg(long = "trigger", value_name = "MARKER[ if EXPR]", value_parser = trigger)]
    pub triggers: Vec<String>,
    /// How much a snapshot holds after its trigger [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = words::time, requires = "triggers")]
    pub after: Option<Duration>,
    /// The most snapshots that triggers save [default: 10]
    #[arg(long, value_name = "N", requires = "triggers")]
    pub max_snapshots: Option<u32>,
    /// Each sub-buffer's size
    #[arg(long, value_name = "SIZE", value_parser = words::size, conflicts_with = "buffer_size")]
    pub subbuf_size: Option<u64>,
    /// The number of sub-buffers in each CPU's ring
    #[arg(long, value_name = "N", conflicts_with = "buffer_size")]
    pub subbuf_num: Option<u64>,
    #[command(flatten)]
    content: ContentOptions,
    #[command(flatten)]
    pub sampler: SamplerOptions,
}

/// A trace that has a name and nothing else.
pub fn new_spec(name: &str) -> Spec {
    let mut settings = Settings::new(Uuid::new_v4().into_bytes(), host::cpus());
    settings.set_clock(host::best_clock());
    Spec { settings, name: name.to_owned(), ..Spec::default() }
}

/// Moves a trace on to `state`. One that gets its rings thereby begins now.
pub fn advance(spec: &mut Spec, state: State) {
    if spec.settings.state() < State::Allocated {
        (spec.settings.anchor, spec.settings.epoch_offset_ns) =
            (clock::anchor(), clock::epoch_offset());
    }
    spec.settings.set_state(state.max(spec.settings.state()));
}

pub fn reshape(shape: Shape, subbuf_bytes: Option<u64>, subbufs: Option<u64>) -> Result<Shape> {
    shape.with(subbuf_bytes, subbufs).context(
        "a sub-buffer has from 4k to 16M, and a ring has at least one of them and at most 1G",
    )
}

impl TraceOptions {
    pub fn mentions(&self) -> Mentions {
        let triggers = self.triggers.iter().flat_map(|text| text.parse()).collect();
        Mentions { triggers, content: self.content.clone() }
    }

    /// Puts the options that were given into a trace's spec and its config.
    pub fn apply(&self, spec: &mut Spec, config: &mut OutputConfig) -> Result<()> {
        let settings = &mut spec.settings;
        let (old_settings, old_config) = (*settings, config.clone());
        self.apply_to_rings(settings)?;
        ensure!(
            settings.area == 0 || *settings == old_settings,
            "the trace has its rings already, so their options cannot change; destroy it first"
        );
        self.apply_to_output(config)?;
        self.content.apply(spec, config)?;
        let settings = &spec.settings;
        self.sampler.apply(&mut config.sampler)?;
        ensure!(
            !config.sampler.explain || (settings.every <= 1 && settings.rate == 0),
            Misuse(
                "--explain needs every poll of every span; leave out --every and --rate".to_owned()
            )
        );
        ensure!(
            !config.begun || *config == old_config,
            "the trace has begun to write, so its output cannot change; destroy it first"
        );
        let largest_subbuf = settings.shapes().iter().map(|shape| shape.subbuf_bytes).max();
        ensure!(
            config.max_size.is_none_or(|max| u64::from(largest_subbuf.unwrap_or(0)) <= max / 4),
            Misuse(
                "--max-size must have room for 4 sub-buffers; raise it, or lower --subbuf-size"
                    .to_owned()
            )
        );
        if let (Some(dir), false) = (config.output(), config.begun) {
            Writer::check_vacant(dir)?;
        }
        if config.sampler.explain && !old_config.sampler.explain {
            spec.push_rule(Rule::new(Action::Enable, &format!("{EXPLAIN_CHANNEL}*")));
        }
        Ok(())
    }

    fn apply_to_rings(&self, settings: &mut Settings) -> Result<()> {
        let implied = (!self.triggers.is_empty()).then_some(Mode::Overwrite);
        ensure!(
            self.mode.zip(implied).is_none_or(|(given, implied)| given == implied),
            Misuse("--trigger needs --mode overwrite".to_owned())
        );
        ensure!(
            self.clock != Some(Clock::Tsc) || host::best_clock() == Clock::Tsc,
            "the kernel does not use the TSC as its clock source here; use --clock monotonic"
        );
        settings.set_mode(self.mode.or(implied).unwrap_or(settings.mode()));
        settings.set_clock(self.clock.unwrap_or(settings.clock()));
        settings.block_timeout_ns =
            self.block_timeout.map_or(settings.block_timeout_ns, |time| time.as_nanos() as u64);
        settings.every = self.every.unwrap_or(settings.every);
        settings.rate = self.rate.map_or(settings.rate, u64::from);
        settings.lanes[0] = reshape(
            self.buffer_size.map_or(settings.lanes[0], Shape::of_ring),
            self.subbuf_size,
            self.subbuf_num,
        )?;
        if !self.context.is_empty() {
            crate::sampling::check_context(&self.context)?;
            let once = self
                .context
                .iter()
                .enumerate()
                .filter(|&(at, value)| !self.context[..at].contains(value));
            settings.set_context(&once.map(|(_, &value)| value).collect::<Vec<_>>());
        }
        if self.realtime {
            settings.set(Flag::Realtime);
        }
        if settings.has(Flag::Realtime) {
            ensure!(
                settings.mode() != Mode::Block,
                Misuse("--realtime never has a program wait; leave out --mode block".to_owned())
            );
            let counter = settings.context().find(|&value| value != Context::Ip);
            if let Some(name) = counter.map(Context::name) {
                bail!(Misuse(format!(
                    "--realtime makes no system call, and --context {name} may need one"
                )));
            }
        }
        Ok(())
    }

    fn apply_to_output(&self, config: &mut OutputConfig) -> Result<()> {
        let absolute = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| std::path::absolute(path).map(Into::into)).transpose()
        };
        config.output = absolute(&self.output)?.or(config.output.take());
        config.root = absolute(&self.output_root)?.or(config.root.take());
        config.max_size = self.max_size.or(config.max_size);
        config.ctf = self.ctf.unwrap_or(config.ctf);
        config.compress |= self.compress;
        if !self.triggers.is_empty() {
            config.triggers.clone_from(&self.triggers);
            config.after = self.after.unwrap_or(Duration::from_millis(100));
            config.max_snapshots = self.max_snapshots.unwrap_or(10);
        }
        Ok(())
    }
}
