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
}

pub const FAILING_EVERY: u64 = 1000;

impl Payload {
    const ALL: [Self; 7] = [
        Self::Pair,
        Self::Text,
        Self::Span,
        Self::Clock,
        Self::Loop,
        Self::MarkedLoop,
        Self::Request,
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
            spare_markers: 0,
            processes: 1,
            markers: 1,
        }
    }

    /// All that it emits, warm-up included.
    pub fn events(&self) -> u64 {
        let each_turn = match self.payload {
            Payload::Span => 2,
            Payload::Request => 10,
            _ => 1,
        };
        self.processes * self.threads * (self.warm_up + self.turns) * self.markers * each_turn
    }

    pub fn to_arguments(self) -> [String; 8] {
        let Self { payload, threads, warm_up, turns, rate, spare_markers, processes, markers } =
            self;
        [payload as u64, threads, warm_up, turns, rate, spare_markers, processes, markers]
            .map(|it| it.to_string())
    }

    /// The job that this process was given.
    pub fn from_arguments() -> Self {
        let numbers: Vec<u64> = std::env::args().skip(1).map_while(|it| it.parse().ok()).collect();
        let [payload, threads, warm_up, turns, rate, spare_markers, processes, markers] =
            numbers.try_into().expect(
                "arguments: PAYLOAD THREADS WARM_UP TURNS RATE SPARE_MARKERS PROCESSES MARKERS",
            );
        let payload = Payload::ALL[payload as usize];
        Self { payload, threads, warm_up, turns, rate, spare_markers, processes, markers }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    /// The emitting threads' CPU time for a turn.
    pub cpu_ns: f64,
    /// The time that passed for a turn of one thread.
    pub wall_ns: f64,
    /// Of single turns, with the reading of the clock. 0 unless the job has a rate.
    pub median_ns: f64,
    pub p999_ns: f64,
}

impl Report {
    pub fn parse(line: &str) -> Option<Self> {
        let numbers: Vec<f64> = line.split_whitespace().map_while(|it| it.parse().ok()).collect();
        let [cpu_ns, wall_ns, median_ns, p999_ns] = numbers.try_into().ok()?;
        Some(Self { cpu_ns, wall_ns, median_ns, p999_ns })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.cpu_ns, self.wall_ns, self.median_ns, self.p999_ns)
    }
}
