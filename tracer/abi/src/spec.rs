//! Everything about one trace of one process. A controller publishes it whole, and never changes
//! it in place.
//!
//! ```text
//! Settings   name   list of channels   list of rules   output config   inbox path
//! rule: u8 action   pattern   filter's text   list of the filter's terms
//! ```
//!
//! A string or a list begins with a `u32` count. The inbox path's length is in the settings, so that
//! a forked child can find it without decoding the rest.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::catalog::Site;
use crate::filter::Expr;
use crate::inbox::{Inbox, SocketPath};
use crate::limits;
use crate::pattern::{is_internal, redacts, selects};
use crate::wire::{self, Input};

/// The trace that commands and `UST_TRACE` mean when they name none.
pub const DEFAULT_NAME: &str = "auto";
/// The trace that is the program's [own](Flag::Own) flight recorder.
pub const FLIGHT_RECORDER_NAME: &str = "flight";
/// As a rule's pattern, stands for the sites that `UST_AUTOPROBE` chose.
pub const AUTOPROBE: &str = "$UST_AUTOPROBE";

/// The level and the redacted fields are stored as rules that disable these patterns, each followed by
/// its value. They name no marker, so a program of version 1 passes over them, and hands them on.
const LEVEL_RULE: &str = "$level=";
const REDACT_RULE: &str = "$redact=";

/// Declares an enum that is stored in a byte.
macro_rules! byte_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $code:literal $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$variant_doc])* $variant = $code,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            #[inline]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)+ _ => None }
            }

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }
    };
}

byte_enum! {
    State {
        /// Markers were enabled for a trace that does not exist yet.
        Declared = 0 "declared",
        Created = 1 "created",
        /// It has rings.
        Allocated = 2 "allocated",
        Stopped = 3 "stopped",
        Running = 4 "running",
    }
}

byte_enum! {
    Mode {
        Discard = 0 "discard",
        Block = 1 "block",
        Overwrite = 2 "overwrite",
    }
}

byte_enum! {
    Clock {
        Monotonic = 0 "monotonic",
        /// Where the program cannot read the TSC, its records have `CLOCK_MONOTONIC` instead.
        Tsc = 1 "tsc",
    }
}

byte_enum! {
    /// A value that `--context` adds to each event.
    Context {
        Ip = 1 "ip",
        TaskClock = 2 "task-clock",
        PageFaults = 3 "page-faults",
        Instructions = 4 "instructions",
        Cycles = 5 "cycles",
        ContextSwitches = 6 "context-switches",
        CacheMisses = 7 "cache-misses",
        BranchMisses = 8 "branch-misses",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// The rings are smaller than was asked, to fit the process's limits.
    RingsShrunk = 1,
    /// The program locks all that writers touch before the first hit, and writers call no kernel.
    Realtime = 2,
    /// The program's own flight recorder, which never has a consumer.
    Own = 4,
}

/// The size of one lane's rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Shape {
    pub subbuf_bytes: u32,
    pub subbufs: u32,
}

impl Shape {
    /// A ring of at least `bytes`, which is at most [`limits::RING_BYTES`].
    pub fn of_ring(bytes: u64) -> Self {
        let least = u64::from(limits::MIN_SUBBUF_BYTES);
        let bytes = bytes.clamp(2 * least, limits::RING_BYTES).next_power_of_two();
        let subbuf_bytes = (bytes / 16).clamp(least, 256 << 10);
        Self { subbuf_bytes: subbuf_bytes as u32, subbufs: (bytes / subbuf_bytes) as u32 }
    }

    /// 16 MiB for each CPU, or less where that would pass 256 MiB in all.
    pub fn default_for(cpus: u32) -> Self {
        Self::of_ring(((256 << 20) / u64::from(cpus.max(1).next_power_of_two())).min(16 << 20))
    }

    /// With another size or number of sub-buffers, each raised to what a ring can have.
    pub fn with(self, subbuf_bytes: Option<u64>, subbufs: Option<u64>) -> Option<Self> {
        let raise = |given: Option<u64>, old: u32, least: u32| match given {
            Some(value) => u32::try_from(value)
                .ok()
                .filter(|&value| value > 0)?
                .max(least)
                .checked_next_power_of_two(),
            None => Some(old),
        };
        let subbuf_bytes = raise(subbuf_bytes, self.subbuf_bytes, limits::MIN_SUBBUF_BYTES)?;
        Some(Self { subbuf_bytes, subbufs: raise(subbufs, self.subbufs, 2)? })
            .filter(|shape| shape.is_valid())
    }

    #[inline]
    pub fn ring_bytes(self) -> u64 {
        u64::from(self.subbuf_bytes) * u64::from(self.subbufs)
    }

    pub fn is_valid(self) -> bool {
        self.subbuf_bytes.is_power_of_two()
            && (limits::MIN_SUBBUF_BYTES..=limits::MAX_SUBBUF_BYTES).contains(&self.subbuf_bytes)
            && self.subbufs.is_power_of_two()
            && self.subbufs >= 2
            && self.ring_bytes() <= limits::RING_BYTES
    }
}

/// The TSC and `CLOCK_MONOTONIC` at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Anchor {
    pub ticks: u64,
    pub ns: u64,
}

/// The part of a spec that has a fixed size, which a writer can load without allocating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(8))]
pub struct Settings {
    pub uuid: [u8; 16],
    /// Where the trace's area is in the segment, or 0 until it has one.
    pub area: u64,
    pub block_timeout_ns: u64,
    /// Keep one hit of each site in this many. 0 keeps all.
    pub every: u64,
    /// Keep this many hits of each site a second. 0 keeps all.
    pub rate: u64,
    /// From before the trace's first event.
    pub anchor: Anchor,
    /// Wall-clock time less `CLOCK_MONOTONIC`.
    pub epoch_offset_ns: i64,
    pub inbox: Inbox,
    /// A lane has a ring for each CPU id below this, and one that all others share.
    pub cpus: u32,
    /// Sites with an id below this have tallies of their own. The rest share one.
    pub tallied_sites: u32,
    /// The number of its first lane, which also tells this trace from the process's earlier ones.
    pub first_lane: u32,
    state: u8,
    mode: u8,
    clock: u8,
    pub lane_count: u8,
    of_daemon: u8,
    /// Each bit is a [`Flag`].
    flags: u8,
    /// Where memory is tight, how many sub-buffers of each ring the program can afford itself.
    /// Otherwise 0.
    pub own_subbufs: u8,
    /// Only as stored. A decoded spec has the path itself, and 0 here.
    pub(crate) inbox_path_len: u8,
    context: [u8; limits::CONTEXT],
    pub lanes: [Shape; limits::LANES],
}

impl Settings {
    pub const DEFAULT_BLOCK_TIMEOUT_NS: u64 = 5_000_000_000;

    pub fn new(uuid: [u8; 16], cpus: u32) -> Self {
        Self {
            uuid,
            block_timeout_ns: Self::DEFAULT_BLOCK_TIMEOUT_NS,
            cpus,
            lane_count: 1,
            lanes: [Shape::default_for(cpus); limits::LANES],
            ..Self::default()
        }
    }

    pub fn state(&self) -> State {
        State::from_code(self.state).unwrap_or(State::Declared)
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        Mode::from_code(self.mode).unwrap_or(Mode::Discard)
    }

    #[inline]
    pub fn clock(&self) -> Clock {
        Clock::from_code(self.clock).unwrap_or(Clock::Monotonic)
    }

    #[inline]
    pub fn context(&self) -> impl Iterator<Item = Context> + use<> {
        self.context.into_iter().map_while(Context::from_code)
    }

    /// Such a trace goes on while it has no consumer, and new processes still join it.
    #[inline]
    pub fn belongs_to_daemon(&self) -> bool {
        self.of_daemon != 0
    }

    /// Such a trace ends with the command that records it.
    #[inline]
    pub fn needs_consumer(&self) -> bool {
        !self.belongs_to_daemon() && !self.has(Flag::Own)
    }

    pub fn give_to_daemon(&mut self, inbox: Inbox) {
        (self.inbox, self.of_daemon) = (inbox, 1);
    }

    #[inline]
    pub fn has(&self, flag: Flag) -> bool {
        self.flags & flag as u8 != 0
    }

    pub fn set(&mut self, flag: Flag) {
        self.flags |= flag as u8;
    }

    pub fn set_state(&mut self, state: State) {
        self.state = state as u8;
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.mode = mode as u8;
    }

    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = clock as u8;
    }

    pub fn set_context(&mut self, context: &[Context]) {
        self.context = std::array::from_fn(|at| context.get(at).map_or(0, |&value| value as u8));
    }

    #[inline]
    pub fn shapes(&self) -> &[Shape] {
        &self.lanes[..usize::from(self.lane_count).min(limits::LANES)]
    }

    /// Whether the process is near enough to a limit on its memory that rings could matter.
    #[inline]
    pub fn is_memory_tight(&self) -> bool {
        self.own_subbufs != 0
    }

    /// Writers enter only [their own](Settings::own_subbufs) sub-buffers of a ring, and those that the consumer has
    /// allocated. A trace that may have no consumer cannot work so.
    #[inline]
    pub fn is_rationed(&self) -> bool {
        self.is_memory_tight() && self.needs_consumer()
    }

    /// Without what tells one trace from the next. Writers use only what is left.
    pub fn anonymous(self) -> Self {
        let blank = Self::default();
        Self {
            uuid: blank.uuid,
            anchor: blank.anchor,
            epoch_offset_ns: blank.epoch_offset_ns,
            inbox: blank.inbox,
            inbox_path_len: blank.inbox_path_len,
            first_lane: blank.first_lane,
            state: blank.state,
            ..self
        }
    }

    /// Every hit needs more than a copy into the ring.
    pub fn needs_plan(&self) -> bool {
        self.every > 1 || self.rate > 0 || self.context().next().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Disable = 0,
    Enable = 1,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub action: Action,
    pub pattern: String,
    pub filter: Option<Expr>,
}

impl Rule {
    pub fn new(action: Action, pattern: &str) -> Self {
        Self { action, pattern: pattern.to_owned(), filter: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub settings: Settings,
    pub name: String,
    /// The channels of the second lane and up.
    pub channels: Vec<String>,
    /// The last that matches a site decides.
    pub rules: Vec<Rule>,
    /// Sites with a higher level, which matter less, stay off. See [`Site::level`].
    pub level: Option<u8>,
    /// Patterns for the fields whose values are not recorded.
    pub redacted: Vec<String>,
    /// Where and how the trace is stored. Only consumers read it.
    pub output_config: Vec<u8>,
    /// Another way to the inbox, for processes in other network namespaces.
    pub inbox_path: Option<SocketPath>,
}

impl Spec {
    /// The rule that enables a site, if it is enabled.
    pub fn rule_for(&self, name: &[u8], autoprobed: bool) -> Option<&Rule> {
        self.last_rule_for(name, autoprobed).filter(|rule| rule.action == Action::Enable)
    }

    /// Whether a rule turns the marker off. Only that keeps a state marker out of a trace.
    pub fn excludes(&self, name: &[u8]) -> bool {
        self.last_rule_for(name, false).is_some_and(|rule| rule.action == Action::Disable)
    }

    fn last_rule_for(&self, name: &[u8], autoprobed: bool) -> Option<&Rule> {
        self.rules.iter().rfind(|rule| {
            selects(rule.pattern.as_bytes(), name) || (autoprobed && rule.pattern == AUTOPROBE)
        })
    }

    /// Whether a rule names the site, and its level does not keep it off.
    pub fn wants(&self, site: &Site) -> bool {
        self.rule_for(site.name.as_bytes(), false).is_some() && self.admits_level_of(site)
    }

    pub fn admits_level_of(&self, site: &Site) -> bool {
        self.level.is_none_or(|level| site.level <= level)
    }

    /// A bit for each of the site's fields that is redacted. The tracer's own markers hold no secrets.
    pub fn redacted_fields(&self, site: &Site) -> u64 {
        let fields =
            site.fields.iter().zip(0..u64::BITS).filter(|_| !is_internal(site.name.as_bytes()));
        fields.filter(|(field, _)| redacts(&self.redacted, &field.name)).map(|it| 1 << it.1).sum()
    }

    /// Adds a rule, and forgets those that it hides.
    pub fn push_rule(&mut self, rule: Rule) {
        self.rules.retain(|old| !selects(rule.pattern.as_bytes(), old.pattern.as_bytes()));
        if rule.action == Action::Enable || !self.rules.is_empty() {
            self.rules.push(rule);
        }
    }

    pub fn lane_of(&self, channel: &str) -> usize {
        let own = self.channels.iter().position(|sized| sized == channel).map(|at| at + 1);
        own.filter(|&lane| lane < self.settings.shapes().len()).unwrap_or(0)
    }

    pub fn encode(&self) -> Vec<u8> {
        let path = self.inbox_path.as_ref().map_or(&[][..], SocketPath::as_bytes);
        let settings = Settings { inbox_path_len: path.len() as u8, ..self.settings };
        let mut out = settings.as_bytes().to_vec();
        wire::put_counted(&mut out, self.name.as_bytes());
        wire::put_count(&mut out, self.channels.len());
        self.channels.iter().for_each(|channel| wire::put_counted(&mut out, channel.as_bytes()));
        let level = self.level.iter().map(|level| format!("{LEVEL_RULE}{level}"));
        let redacted = self.redacted.iter().map(|pattern| format!("{REDACT_RULE}{pattern}"));
        let options =
            Vec::from_iter(level.chain(redacted).map(|it| Rule::new(Action::Disable, &it)));
        wire::put_count(&mut out, options.len() + self.rules.len());
        for rule in options.iter().chain(&self.rules) {
            out.push(rule.action as u8);
            wire::put_counted(&mut out, rule.pattern.as_bytes());
            rule.filter.as_ref().unwrap_or(&Expr::default()).encode(&mut out);
        }
        wire::put_counted(&mut out, &self.output_config);
        out.extend_from_slice(path);
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let settings = Settings { inbox_path_len: 0, ..input.plain()? };
        let name = input.counted_text()?;
        let channels = input.list(Input::counted_text)?;
        let mut rules = input.list(|input| {
            let action = if input.u8()? == 0 { Action::Disable } else { Action::Enable };
            let (pattern, filter) = (input.counted_text()?, Expr::decode(input)?);
            Some(Rule { action, pattern, filter: (!filter.terms.is_empty()).then_some(filter) })
        })?;
        let mut take = |prefix: &str| -> Vec<String> {
            let options = rules.extract_if(.., |rule| rule.pattern.starts_with(prefix));
            options.map(|rule| rule.pattern[prefix.len()..].to_owned()).collect()
        };
        let level = take(LEVEL_RULE).first().and_then(|level| level.parse().ok());
        let redacted = take(REDACT_RULE);
        let output_config = input.counted()?.to_vec();
        let inbox_path = SocketPath::new(input.0.iter().copied());
        Some(Self { settings, name, channels, rules, level, redacted, output_config, inbox_path })
    }
}
