//! The events that can be sampled, and how often.

use std::fmt::{self, Display};
use std::str::FromStr;

use perf_event_open_sys::bindings as sys;
use serde::{Deserialize, Serialize};

/// What is wrong with an event's name or period, on any machine.
#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("there is no event {0:?}; the events are {all}", all = Event::list(|_| true))]
    Unknown(String),
    #[error("the period of {event} must be at least {least}")]
    ShortPeriod { event: Event, least: &'static str },
    #[error("the period of {0} must be below 2^63")]
    LongPeriod(Event),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unit {
    Nanoseconds,
    Faults,
    /// Things that the scheduler does, which never interrupt user code.
    Scheduling,
    Hardware,
}

/// Something that the kernel or the processor counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    name: &'static str,
    unit: Unit,
    config: u32,
    default_period: u64,
}

const fn event(name: &'static str, unit: Unit, config: u32, default_period: u64) -> Event {
    Event { name, unit, config, default_period }
}

// Hardware periods are prime, so that they do not keep step with a loop.
const EVENTS: [Event; 14] = [
    Event::CPU_CLOCK,
    event("task-clock", Unit::Nanoseconds, sys::PERF_COUNT_SW_TASK_CLOCK, 1_000_000),
    Event::PAGE_FAULTS,
    event("minor-faults", Unit::Faults, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN, 10),
    event("major-faults", Unit::Faults, sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ, 1),
    event("context-switches", Unit::Scheduling, sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 1),
    event("cpu-migrations", Unit::Scheduling, sys::PERF_COUNT_SW_CPU_MIGRATIONS, 1),
    Event::CYCLES,
    event("ref-cycles", Unit::Hardware, sys::PERF_COUNT_HW_REF_CPU_CYCLES, 3_000_017),
    event("instructions", Unit::Hardware, sys::PERF_COUNT_HW_INSTRUCTIONS, 3_000_017),
    event("branches", Unit::Hardware, sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 1_000_003),
    event("branch-misses", Unit::Hardware, sys::PERF_COUNT_HW_BRANCH_MISSES, 100_003),
    event("cache-references", Unit::Hardware, sys::PERF_COUNT_HW_CACHE_REFERENCES, 100_003),
    event("cache-misses", Unit::Hardware, sys::PERF_COUNT_HW_CACHE_MISSES, 100_003),
];

impl Event {
    pub const CPU_CLOCK: Self =
        event("cpu-clock", Unit::Nanoseconds, sys::PERF_COUNT_SW_CPU_CLOCK, 1_000_000);
    const PAGE_FAULTS: Self =
        event("page-faults", Unit::Faults, sys::PERF_COUNT_SW_PAGE_FAULTS, 10);
    pub const CYCLES: Self =
        event("cycles", Unit::Hardware, sys::PERF_COUNT_HW_CPU_CYCLES, 3_000_017);

    /// Its period is a time, in nanoseconds.
    pub fn is_clock(self) -> bool {
        self.unit == Unit::Nanoseconds
    }

    pub fn is_hardware(self) -> bool {
        self.unit == Unit::Hardware
    }

    pub(crate) fn is_kernel_only(self) -> bool {
        self.unit == Unit::Scheduling
    }

    /// The kernel's `type` and `config`. They name no PMU: on a hybrid CPU, the kernel gives an
    /// event that is opened for one core to the PMU that has that core.
    pub(crate) fn code(self) -> (u32, u64) {
        let kind =
            if self.is_hardware() { sys::PERF_TYPE_HARDWARE } else { sys::PERF_TYPE_SOFTWARE };
        (kind, self.config.into())
    }

    pub(crate) fn list(wanted: impl Fn(Self) -> bool) -> String {
        let events = EVENTS.into_iter().filter(|&event| wanted(event));
        events.map(|event| event.name).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Event {
    type Err = EventError;

    fn from_str(name: &str) -> Result<Self, EventError> {
        let found = EVENTS.into_iter().find(|event| event.name == name);
        found.ok_or_else(|| EventError::Unknown(name.to_owned()))
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// One sample for each `period` of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredSampling", try_from = "StoredSampling")]
pub struct Sampling {
    event: Event,
    period: u64,
    stack_copy: u32,
}

impl Sampling {
    /// A record's size has 16 bits, and the rest of a sample needs room too.
    pub const MAX_STACK_COPY: u32 = 60 << 10;
    /// The period keeps no step with a timer of whole milliseconds.
    pub(crate) const TO_EXPLAIN: Self =
        Self { event: Event::CPU_CLOCK, period: 1_990_000, stack_copy: 16 << 10 };
    /// A thread can take a million faults a second, so each sample copies little.
    pub(crate) const FAULTS: Self =
        Self { event: Event::PAGE_FAULTS, period: 32, stack_copy: 4 << 10 };

    pub fn new(event: Event, period: u64) -> Result<Self, EventError> {
        // The kernel would raise a shorter time in silence, and each sample would weigh too little.
        let (least, spelt) = if event.is_clock() { (10_000, "10us") } else { (1, "1") };
        if period < least {
            Err(EventError::ShortPeriod { event, least: spelt })
        } else if i64::try_from(period).is_err() {
            Err(EventError::LongPeriod(event))
        } else {
            Ok(Self::unchecked(event, period))
        }
    }

    fn unchecked(event: Event, period: u64) -> Self {
        // Frequent samples copy less of the stack, which keeps a CPU's output near 64 MB/s.
        let affordable = match event.unit {
            Unit::Nanoseconds | Unit::Hardware => period / 16,
            Unit::Faults => period.saturating_mul(1024),
            Unit::Scheduling => period.saturating_mul(4096),
        };
        Self { event, period, stack_copy: 0 }
            .with_stack_copy(affordable.clamp(1 << 10, 16 << 10) as u32)
    }

    /// Sets how many bytes of the stack a sample copies. Only frame pointers reach beyond them.
    pub fn with_stack_copy(self, bytes: u32) -> Self {
        Self { stack_copy: bytes.min(Self::MAX_STACK_COPY).next_multiple_of(8), ..self }
    }

    pub fn event(self) -> Event {
        self.event
    }

    pub fn period(self) -> u64 {
        self.period
    }

    pub(crate) fn stack_copy(self) -> u32 {
        self.stack_copy
    }

    /// The name of the samples' class.
    pub(crate) fn marker(self) -> String {
        format!("perf/{}", self.event)
    }
}

impl From<Event> for Sampling {
    fn from(event: Event) -> Self {
        Self::unchecked(event, event.default_period)
    }
}

/// The event's name, the period, and the bytes of stack.
type StoredSampling = (String, u64, u32);

impl From<Sampling> for StoredSampling {
    fn from(Sampling { event, period, stack_copy }: Sampling) -> Self {
        (event.to_string(), period, stack_copy)
    }
}

impl TryFrom<StoredSampling> for Sampling {
    type Error = EventError;

    fn try_from((event, period, stack_copy): StoredSampling) -> Result<Self, EventError> {
        Ok(Self::new(event.parse()?, period)?.with_stack_copy(stack_copy))
    }
}
