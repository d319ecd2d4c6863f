//! What an emitter is asked to do, and what it answers.

use std::fmt;

/// What each turn of the loop does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// An event with two `u64`: `seq`, which counts from 0, and its complement.
    Pair,
    /// An event with `seq` and a 32-byte string.
    Text,
    /// A span with `seq`, begun and ended.
    Span,
    /// A bare `rdtsc`.
    Clock,
    /// Nothing that the compiler may remove.
    Loop,
    /// The same, and a marker.
    MarkedLoop,
    /// A request of 10 events: three spans, three instants and a late `status`. One in
    /// [`FAILING_EVERY`] has the status 500.
    Request,
    /// A query of SQLite, within a span with `seq`.
    Query,
}

pub const FAILING_EVERY: u64 = 1000;

impl Payload {
    const ALL: [Self; 8] = [
        Self::Pair,
        Self::Text,
        Self::Span,
        Self::Clock,
        Self::Loop,
        Self::MarkedLoop,
        Self::Request,
        Self::Query,
    ];
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub payload: Payload,
    pub threads: u64,
    /// Each thread's turns before the timing starts.
    pub warm_up: u64,
    /// Each thread's timed turns.
    pub turns: u64,
    /// Turns a second, each timed by itself; or 0, to run flat out.
    pub rate: u64,
    /// Memory to write to before each turn, which is then timed by itself.
    pub work_bytes: u64,
    /// Markers to create that are never hit.
    pub spare_markers: u64,
    /// Processes that each do the whole job. Only `emit-many` takes more than 1.
    pub processes: u64,
    /// Markers that each turn hits. Only `emit-many` takes more than 1.
    pub markers: u64,
}

impl Job {
    /// One thread, flat out, from cold.
    pub fn new(payload: Payload, turns: u64) -> Self {
        Self {
            payload,
            threads: 1,
            warm_up: 0,
            turns,
            rate: 0,
            work_bytes: 0,
            spare_markers: 0,
            processes: 1,
            markers: 1,
        }
    }

    /// All that it emits, warm-up included.
    pub fn events(&self) -> u64 {
        let each_turn = match self.payload {
            Payload::Span | Payload::Query => 2,
            Payload::Request => 10,
            _ => 1,
        };
        self.processes * self.threads * (self.warm_up + self.turns) * self.markers * each_turn
    }

    fn numbers(&mut self) -> [&mut u64; 8] {
        let Self { threads, warm_up, turns, rate, work_bytes, .. } = self;
        let (spares, processes, markers) =
            (&mut self.spare_markers, &mut self.processes, &mut self.markers);
        [threads, warm_up, turns, rate, work_bytes, spares, processes, markers]
    }

    pub fn to_arguments(mut self) -> Vec<String> {
        let numbers = [self.payload as u64].into_iter().chain(self.numbers().map(|it| *it));
        numbers.map(|it| it.to_string()).collect()
    }

    /// The job that this process was given.
    pub fn from_arguments() -> Self {
        const USAGE: &str = "arguments: PAYLOAD THREADS WARM_UP TURNS RATE WORK_BYTES SPARE_MARKERS PROCESSES MARKERS";
        let mut numbers = std::env::args().skip(1).map_while(|it| it.parse::<u64>().ok());
        let mut job = Self::new(Payload::ALL[numbers.next().expect(USAGE) as usize], 0);
        for place in job.numbers() {
            *place = numbers.next().expect(USAGE);
        }
        job
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    /// The emitting threads' CPU time for a turn.
    pub cpu_ns: f64,
    /// The time that passed for a turn of one thread.
    pub wall_ns: f64,
    /// The CPU time for a turn without its markers, if the emitter compares the two.
    pub unmarked_ns: f64,
    /// The median, p99 and p99.9 of single turns, with the reading of the clock, if they are timed.
    pub turn_ns: [f64; 3],
}

impl Report {
    pub fn parse(line: &str) -> Option<Self> {
        let numbers: Vec<f64> = line.split_whitespace().map_while(|it| it.parse().ok()).collect();
        let [cpu_ns, wall_ns, unmarked_ns, turn_ns @ ..] = <[f64; 6]>::try_from(numbers).ok()?;
        Some(Self { cpu_ns, wall_ns, unmarked_ns, turn_ns })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu_ns, wall_ns, unmarked_ns, turn_ns: [median, p99, p999] } = self;
        write!(f, "{cpu_ns} {wall_ns} {unmarked_ns} {median} {p99} {p999}")
    }
}
