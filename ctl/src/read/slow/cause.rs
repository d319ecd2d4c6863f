//! A cause in words, and as JSON.

use serde_json::{Map, Value, json};
use ust_analysis::cause::{Cause, CauseKind, Missing, Primitive};
use ust_analysis::slow::Explanation;
use ust_analysis::stack::Stack;
use ust_analysis::{Catalog, OwnedEvent, Thread};

use crate::render::units::{Count, Nanos};
use crate::render::value;

/// How many of the program's functions are named.
const FUNCTIONS: usize = 2;
/// How many of a span's fields stand beside its name.
const NAMING_FIELDS: usize = 4;

pub struct Wording<'a> {
    catalog: &'a Catalog,
}

impl<'a> Wording<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog }
    }

    /// Such as "waited 30.1ms for a lock in `f`; `janitor` held it, running `g`".
    pub fn explanation(&self, explanation: &Explanation) -> String {
        let cause = self.sentence(&explanation.cause);
        let Some(held) = &explanation.held_open else { return cause };
        let (done, child) = (Nanos(held.done_after_ns), &held.child.event().class.name);
        format!(
            "was done after {done}, and stayed open only because the spawned `{child}` held it; that {cause}"
        )
    }

    pub fn sentence(&self, cause: &Cause) -> String {
        let (time, place) = (Nanos(cause.ns), self.place(cause));
        let what = match cause.kind {
            CauseKind::Cpu if cause.stack.in_kernel => {
                format!("ran {time} in the kernel, called{place}")
            }
            CauseKind::Cpu => format!("ran {time}{place}"),
            CauseKind::PageFaults => format!("spent {time} on page faults{place}"),
            CauseKind::Io => format!("waited {time} for {}{place}", call(cause)),
            CauseKind::Sleep if cause.detail.primitive.is_some() => {
                format!("waited {time} for {}{place}, until its timeout", primitive(cause))
            }
            CauseKind::Sleep => format!("slept {time}{place}"),
            CauseKind::Lock => format!("waited {time} for {}{place}", primitive(cause)),
            CauseKind::Preempted => format!("waited {time} for a CPU{place}"),
            CauseKind::WorkerBusy => format!("waited {time} for a worker of its runtime"),
            CauseKind::Await => format!("awaited {time}{place}, while its runtime was free"),
            CauseKind::Remote => format!("waited {time} for another process{place}"),
            CauseKind::Unknown => format!("unknown, for {time}{place}"),
        };
        what + &self.culprit_clause(cause)
    }

    /// As [`Wording::sentence`], of a culprit.
    pub fn activity(&self, cause: &Cause) -> String {
        self.activity_at(cause, &self.place(cause))
    }

    fn activity_at(&self, cause: &Cause, place: &str) -> String {
        let what = match cause.kind {
            CauseKind::Cpu if cause.stack.own_frames().next().is_some() => {
                format!("running {}", place.trim_start_matches(" in "))
            }
            CauseKind::Cpu => format!("running{place}"),
            CauseKind::PageFaults => format!("taking page faults{place}"),
            CauseKind::Io => format!("waiting for {}{place}", call(cause)),
            CauseKind::Sleep => format!("sleeping{place}"),
            CauseKind::Lock => format!("waiting for {}{place}", primitive(cause)),
            CauseKind::Preempted => format!("waiting for a CPU{place}"),
            CauseKind::WorkerBusy => "waiting for a worker".to_owned(),
            CauseKind::Await => format!("awaiting{place}"),
            CauseKind::Remote => format!("waiting for another process{place}"),
            CauseKind::Unknown => format!("doing something unknown{place}"),
        };
        what + &self.culprit_clause(cause)
    }

    /// The culprit, or why there is none.
    fn culprit_clause(&self, cause: &Cause) -> String {
        let (detail, others) = (&cause.detail, cause.detail.together.len().saturating_sub(1));
        let Some(culprit) = &cause.culprit else {
            return match (detail.missing, cause.kind) {
                (Some(missing), CauseKind::Unknown) => format!(": {}", self.advice(missing)),
                (Some(missing), _) => format!(" ({})", self.advice(missing)),
                (None, CauseKind::Preempted) => {
                    "; no single recorded thread had most of it".to_owned()
                }
                (None, _) if others > 0 => {
                    let (others, first) =
                        (Count(others as u64).of("other"), self.span(&detail.together[0]));
                    format!(
                        "; it ended together with {others}; the first of all to begin was {first}"
                    )
                }
                (None, _) => String::new(),
            };
        };
        let (who, doing) = (self.thread(culprit.thread, cause.thread), self.activity(culprit));
        let inferred =
            if detail.is_culprit_inferred { " (the only thread that could have)" } else { "" };
        match (cause.kind, detail.primitive) {
            (CauseKind::Await, _) => {
                format!(
                    "; it was queued behind {}",
                    culprit.span.as_ref().map(|it| self.span(it)).unwrap_or(who)
                )
            }
            (CauseKind::Remote, _) => {
                let process = culprit.thread.process;
                let name = self.catalog.process_name(process).map(|name| format!("`{name}`"));
                let who = name.unwrap_or_else(|| format!("process {}", process.pid));
                let span = culprit.span.as_ref().map(|it| self.span(it)).unwrap_or_default();
                match (culprit.kind, culprit.detail.missing) {
                    (CauseKind::Unknown, Some(missing)) => {
                        format!("; {who} was in {span} ({})", self.advice(missing))
                    }
                    _ => {
                        let place = functions(&culprit.stack).map(|it| format!(" in {it}"));
                        let doing = self.activity_at(culprit, &place.unwrap_or_default());
                        format!("; {who} was in {span}, {doing}")
                    }
                }
            }
            (CauseKind::WorkerBusy, _) => format!("; {who} was {doing}"),
            (CauseKind::Preempted, _) => format!("; {who} had it, {doing}"),
            (_, Some(Primitive::Mutex)) => format!("; {who} held it{inferred}, {doing}"),
            // Nothing says when a reader took it.
            (_, Some(Primitive::RwLock)) => format!("; {who} released it{inferred}, after {doing}"),
            _ => format!("; {who} woke it{inferred}, after {doing}"),
        }
    }

    /// " in `inner` < `outer`". The span stands in for the program's functions, if none is known.
    fn place(&self, cause: &Cause) -> String {
        let span = cause.span.as_ref().map(|span| format!("`{}`", span.event().class.name));
        let is_own = cause.stack.has_program_frames();
        let places = functions(&cause.stack).into_iter().chain(span.filter(|_| !is_own));
        places.map(|place| format!(" in {place}")).collect::<Vec<_>>().join(",")
    }

    pub fn span(&self, begin: &OwnedEvent) -> String {
        let event = begin.event();
        let telling = event.values().filter(|(field, _)| field.name != ust_abi::traceparent::FIELD);
        let telling = telling.take(NAMING_FIELDS);
        let fields = telling.map(|(field, it)| format!(" {}={}", field.name, value::text(it)));
        format!("`{}{}`", event.class.name, fields.collect::<String>())
    }

    fn thread_name(&self, thread: Thread) -> Option<&'a str> {
        self.catalog.thread_name(thread).or(self.catalog.process_name(thread.process))
    }

    /// The id is added where the name would not tell it from the victim.
    fn thread(&self, thread: Thread, victim: Thread) -> String {
        let name = self.thread_name(thread);
        let mut text = match name {
            Some(name) if Some(name) != self.thread_name(victim) || thread == victim => {
                format!("`{name}`")
            }
            Some(name) => format!("`{name}` ({})", thread.tid),
            None => format!("thread {}", thread.tid),
        };
        if thread.process != victim.process {
            text += &format!(" of process {}", thread.process.pid);
        }
        text
    }

    /// What is missing, and what to record next time.
    pub fn advice(&self, missing: Missing) -> String {
        let coverage = || self.catalog.coverage();
        let (what, cure) = match missing {
            Missing::ThreadState => (
                "the trace does not say what the thread was doing",
                "the sampler had not started, had overwritten that time, or could not keep up",
            ),
            Missing::WaitStack => (
                "the thread was blocked, and the trace does not say in what",
                "the recorder got no look at it",
            ),
            Missing::ShortWaits => (
                "the thread was blocked many times, each briefly",
                "none of those waits was looked at",
            ),
            Missing::Samples => (
                "the thread had a CPU, and too few samples say for what",
                "it may have been in the kernel, or its virtual machine was paused",
            ),
            Missing::Polls => (
                "the span changed threads or overlapped others, and the trace does not say when it was at work",
                "give it to its future with `instrument`, or keep it on one thread",
            ),
            Missing::Wake => (
                "its runtime was never idle, and the trace does not say whether its event had come",
                "a span of ust's around the call records when it is woken",
            ),
            Missing::Waker => (
                "the trace does not say who ended the wait",
                "launch the program with `ustctl record`, or record as root",
            ),
            Missing::Symbols => {
                ("the runtime's threads may have been idle or stuck", "keep the program's symbols")
            }
            Missing::Stopper => {
                return "the process was stopped by a signal or a debugger".to_owned();
            }
            Missing::Predicate => {
                return "one thread woke it many times in vain, and the trace does not say who made the condition true".to_owned();
            }
            Missing::Majority => return "no one thing took most of the time".to_owned(),
            Missing::Memory => {
                return "too much happened meanwhile to be kept; choose shorter spans with -e, or record fewer markers"
                    .to_owned();
            }
        };
        let has_proc_polling = self.catalog.has_proc_polling();
        match missing {
            _ if self
                .catalog
                .journals()
                .iter()
                .any(|it| it.header.cut && it.coverage.is_empty()) =>
            {
                format!("{what}; record with --explain, and cut a part out by time alone")
            }
            _ if !coverage().any(|it| it.waits) => format!("{what}; record with --explain"),
            Missing::WaitStack | Missing::ShortWaits
                if let Some(refusal) = coverage().find_map(|it| it.refusal.as_ref()) =>
            {
                format!("{what}; {refusal}")
            }
            Missing::Samples if has_proc_polling => {
                "without perf events, that has no stack and may be page faults".into()
            }
            Missing::ThreadState | Missing::ShortWaits if has_proc_polling => {
                format!("{what}; without perf events, short waits and runs are not seen")
            }
            Missing::Waker if has_proc_polling => {
                format!("{what}; without perf events, it may be missed")
            }
            Missing::Samples if !coverage().any(|it| it.kernel) => {
                format!("{what}; record as root to see where time in the kernel goes")
            }
            _ => format!("{what}; {cure}"),
        }
    }

    pub fn json(&self, cause: &Cause) -> Value {
        let detail = &cause.detail;
        let place = cause.stack.own_frames().next();
        let details = [
            ("function", json!(place.map(|frame| &frame.function))),
            ("file", json!(place.and_then(|frame| frame.file.as_ref()))),
            ("line", json!(place.and_then(|frame| frame.line))),
            ("call", json!(detail.call)),
            ("object", json!(detail.object)),
            ("primitive", json!(detail.primitive.map(primitive_name))),
            ("in_kernel", json!(cause.stack.in_kernel.then_some(true))),
            ("culprit_inferred", json!(detail.is_culprit_inferred.then_some(true))),
            ("ended_together", json!(Some(detail.together.len()).filter(|&count| count > 0))),
            ("missing", json!(detail.missing.map(|missing| self.advice(missing)))),
        ];
        let details = details
            .into_iter()
            .filter(|it| !it.1.is_null())
            .map(|(key, value)| (key.to_owned(), value));
        let begin = cause.span.as_ref().map(OwnedEvent::event);
        let mut entry = json!({
            "kind": cause.kind.name(),
            "ns": cause.ns,
            "ts": cause.time.start,
            "pid": cause.thread.process.pid,
            "tid": cause.thread.tid,
            "thread": self.thread_name(cause.thread),
            "span": begin.map(|begin| &begin.class.name),
            "span_fields": begin.map(|begin| super::fields(&begin)),
            "stack": cause.stack.frames.iter().map(|frame| &*frame.function).collect::<Value>(),
            "detail": details.collect::<Map<_, _>>(),
        });
        if let Some(culprit) = &cause.culprit {
            entry["culprit"] = self.json(culprit);
        }
        entry
    }
}

fn functions(stack: &Stack) -> Option<String> {
    let mut names =
        Vec::from_iter(stack.own_frames().map(|frame| without_closures(&frame.function)));
    names.retain(|name| !name.is_empty());
    names.dedup();
    let names = names.iter().take(FUNCTIONS).map(|name| format!("`{name}`"));
    let of_closure = || {
        let frame = stack.own_frames().next()?;
        Some(format!("a closure at {}:{}", frame.file.as_ref()?.rsplit('/').next()?, frame.line?))
    };
    Some(names.collect::<Vec<_>>().join(" < ")).filter(|it| !it.is_empty()).or_else(of_closure)
}

/// The compiler's names for closures and async bodies say nothing, and neither do type arguments.
fn without_closures(function: &str) -> &str {
    let function = function.split("::{").next().unwrap_or(function);
    match function.find('<') {
        _ if function.starts_with('{') || function == "operator()" => "",
        Some(arguments @ 1..) if function.ends_with('>') => {
            function[..arguments].trim_end_matches("::")
        }
        _ => function,
    }
}

fn call(cause: &Cause) -> String {
    let call = format!("`{}`", cause.detail.call.as_deref().unwrap_or_default());
    cause.detail.object.as_ref().map_or(call.clone(), |object| format!("{call} on {object}"))
}

fn primitive(cause: &Cause) -> &'static str {
    match cause.detail.primitive {
        Some(Primitive::Mutex) => "a lock",
        Some(Primitive::RwLock) => "a read-write lock",
        Some(Primitive::Condition) => "a condition",
        Some(Primitive::Channel) => "a channel",
        Some(Primitive::Semaphore) => "a semaphore",
        Some(Primitive::Join) => "a thread to end",
        Some(Primitive::Waker) => "another task or thread",
        None => "another thread",
    }
}

fn primitive_name(primitive: Primitive) -> &'static str {
    match primitive {
        Primitive::Mutex => "mutex",
        Primitive::RwLock => "rwlock",
        Primitive::Condition => "condition",
        Primitive::Channel => "channel",
        Primitive::Semaphore => "semaphore",
        Primitive::Join => "join",
        Primitive::Waker => "waker",
    }
}
