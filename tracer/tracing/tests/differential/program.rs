//! Random programs. What one does depends on its seed alone.

use std::fmt;

use fastrand::Rng;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use tracing::span::EnteredSpan;
use tracing::{Level, Span, event, field, span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::subscriber::Reload;
use crate::{ALWAYS, RECORDED, WHILE_OFF, write};

const STEPS: usize = 120;
/// None fits the targets `guard` and `effect`, whose callsites change the program by being enabled.
const PATTERNS: [&str; 6] = ["a/*", "b/*", "a/debug*", "b/info*", "a/trace*", "log/*"];

/// Expands `$hit` to a callsite for each of some targets and levels, and takes one at random.
macro_rules! any_callsite {
    ($rng:expr, $hit:ident) => {
        match $rng.u8(..6) {
            0 => $hit!("a", Level::INFO, "info"),
            1 => $hit!("a", Level::DEBUG, "debug"),
            2 => $hit!("a", Level::TRACE, "trace"),
            3 => $hit!("b", Level::WARN, "warn"),
            4 => $hit!("b", Level::INFO, "info"),
            _ => $hit!("b", Level::DEBUG, "debug"),
        }
    };
}

fn evaluated(n: u8) -> u8 {
    write(WHILE_OFF, format!("evaluated {n}"));
    n
}

/// A value that logs whenever it is formatted.
struct Noisy;

impl fmt::Debug for Noisy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        tracing::warn!(target: "a", "within Debug");
        f.write_str("Noisy")
    }
}

struct Program {
    rng: Rng,
    spans: Vec<Span>,
    entered: Vec<EnteredSpan>,
}

pub fn run(rng: Rng, reloads: Vec<Reload>, is_probed: bool) {
    let mut program = Program { rng, spans: Vec::new(), entered: Vec::new() };
    let mut probes = [const { None }; PATTERNS.len()];
    write(ALWAYS, format!("log's level is {}", log::max_level()));
    for _ in 0..STEPS {
        let rng = &mut program.rng;
        if rng.u8(..4) == 0 {
            let (at, is_on) = (rng.usize(..PATTERNS.len()), rng.u8(..3) > 0);
            let connect = || ust::connect(PATTERNS[at], |event| write(RECORDED, event.name()));
            probes[at] = (is_on && is_probed).then(connect);
        }
        if !reloads.is_empty() && rng.u8(..25) == 0 {
            reloads[rng.usize(..reloads.len())](rng);
            // `log`'s level is right again from the next hit.
            tracing::trace!(target: "effect", "reloaded");
            write(ALWAYS, format!("log's level is {}", log::max_level()));
        }
        program.step();
    }
}

impl Program {
    fn any_span(&mut self) -> Span {
        self.rng.choice(&self.spans).cloned().unwrap_or_else(Span::none)
    }

    fn step(&mut self) {
        let (n, span) = (self.rng.u8(..3), self.any_span());
        match self.rng.u8(..24) {
            0..=3 => self.new_span(n, &span),
            4..=9 => self.event(n, &span),
            10..=12 => self.entered.push(span.entered()),
            13 | 14 if !self.entered.is_empty() => {
                drop(self.entered.remove(self.rng.usize(..self.entered.len())));
            }
            15 if !self.spans.is_empty() => {
                drop(self.spans.remove(self.rng.usize(..self.spans.len())))
            }
            16 => {
                // A span that follows from itself deadlocks `tracing-opentelemetry`.
                let other = self.any_span().id().filter(|other| Some(other) != span.id().as_ref());
                span.record("late", n).follows_from(other);
            }
            17 => {
                let current = Span::current();
                write(ALWAYS, format!("current: {:?}", current.metadata().map(|it| it.name())));
                write(WHILE_OFF, format!("ids: {:?} {:?}", current.id(), span.id()));
                current.record("late", n);
                self.spans.push(current);
            }
            18 => self.log(n),
            19 => {
                macro_rules! guard {
                    ($target:literal, $level:expr, $name:literal) => {
                        tracing::enabled!(target: "guard", $level)
                    };
                }
                write(ALWAYS, format!("guard: {}", any_callsite!(self.rng, guard)));
            }
            20 | 21 => self.open_telemetry(&span),
            22 => self.on_another_thread(span),
            _ => {}
        }
    }

    fn new_span(&mut self, n: u8, parent: &Span) {
        let form = self.rng.u8(..4);
        macro_rules! hit {
            ($target:literal, $level:expr, $name:literal) => {
                match form {
                    0 => span!(target: $target, parent: parent, $level, $name, n, late = field::Empty),
                    1 => span!(target: $target, parent: None, $level, $name, n),
                    _ => span!(target: $target, $level, $name, n = evaluated(n), late = field::Empty),
                }
            };
        }
        self.spans.push(any_callsite!(self.rng, hit));
    }

    fn event(&mut self, n: u8, parent: &Span) {
        let error: &dyn std::error::Error = &std::io::Error::other("full");
        let form = self.rng.u8(..16);
        let nested = || {
            macro_rules! hit {
                ($target:literal, $level:expr, $name:literal) => {
                    event!(target: $target, $level, "within a field")
                };
            }
            // It has a generator of its own, since it runs only if the outer callsite is enabled.
            any_callsite!(Rng::with_seed(u64::from(n) + 3 * u64::from(form)), hit);
            n
        };
        macro_rules! hit {
            ($target:literal, $level:expr, $name:literal) => {
                match form {
                    0..=3 => event!(
                        target: $target, parent: parent, $level,
                        n, i = -1, absent = None::<u8>, u = u128::MAX, w = i128::MIN, f = 0.5, b = true,
                        s = "s", raw = &[0_u8, 255][..], error, shown = %'d', debugged = ?'q', "n is {}", n
                    ),
                    4 => event!(target: $target, $level, refused = true),
                    5 => event!(target: $target, $level, value = ?Noisy),
                    6 | 7 => event!(target: "effect", $level, n = nested()),
                    8 => _ = (|| {
                        // If it is enabled, it is given up halfway.
                        event!(target: $target, $level, n = n.checked_sub(1)?);
                        Some(())
                    })(),
                    _ => event!(target: $target, $level, n = evaluated(n)),
                }
            };
        }
        any_callsite!(self.rng, hit);
    }

    fn log(&mut self, n: u8) {
        let level = self.rng.choice(Vec::from_iter(log::Level::iter())).unwrap();
        let argument = || {
            write(ALWAYS, "a log record's argument is evaluated");
            n
        };
        log::log!(target: "a", level, "through log: {}", argument());
        write(WHILE_OFF, format!("log: {}", log::log_enabled!(target: "b", level)));
    }

    /// These look the span up in the `Registry`, by its id.
    fn open_telemetry(&mut self, span: &Span) {
        let (trace, parent) = (self.rng.u128(1..).into(), self.rng.u64(1..).into());
        let remote = SpanContext::new(trace, parent, TraceFlags::SAMPLED, true, TraceState::NONE);
        let result =
            span.set_parent(opentelemetry::Context::new().with_remote_span_context(remote));
        write(WHILE_OFF, format!("set_parent: {result:?}"));
        span.set_attribute("key", "value");
        for span in [span, &Span::current()] {
            write(ALWAYS, format!("trace: {}", span.context().span().span_context().trace_id()));
        }
    }

    /// The thread also hits callsites in the destructor of a thread-local. A span that the program's
    /// own subscriber wants would abort there with ust or without, so that one is only for `TRACE`.
    fn on_another_thread(&mut self, span: Span) {
        struct Cleanup {
            may_make_span: bool,
        }

        impl Drop for Cleanup {
            fn drop(&mut self) {
                if self.may_make_span {
                    let _span = tracing::trace_span!(target: "a", "trace_cleanup").entered();
                    tracing::trace!(target: "a", "cleaning up");
                }
            }
        }

        thread_local! {
            static CLEANUP: Cleanup = Cleanup { may_make_span: log::max_level() < log::Level::Trace };
        }

        let rng = self.rng.fork();
        let work = move || {
            CLEANUP.with(|_| ());
            let mut program = Program { rng, spans: vec![span], entered: Vec::new() };
            (0..8).for_each(|_| program.step());
        };
        std::thread::spawn(work).join().unwrap();
    }
}
