//! Counts and times the calls of instrumented functions.

use std::cmp::Reverse;

use foldhash::HashMap;
use ust_ctf::Event;
use ust_requests::Thread;

use super::functions::FunctionId;
use crate::calls::CallPart;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub count: u64,
    /// How many of those have both their ends in the trace. Only they have times.
    pub timed: u64,
    /// From entry to exit. A recursive call is within its caller's time, and adds nothing.
    pub total_ns: u64,
    /// Less the time in the timed calls that it made.
    pub self_ns: u64,
}

#[derive(Debug)]
struct Call {
    span: Option<u64>,
    function: FunctionId,
    began: u64,
    callees_ns: u64,
}

#[derive(Debug, Default)]
struct Stack {
    calls: Vec<Call>,
    /// How often each function is in `calls`.
    depths: HashMap<FunctionId, u32>,
}

#[derive(Debug, Default)]
pub struct CallStacks {
    stacks: HashMap<Thread, Stack>,
    by_function: HashMap<FunctionId, Calls>,
}

impl CallStacks {
    pub fn add(&mut self, thread: Thread, event: &Event, part: CallPart, function: FunctionId) {
        if part == CallPart::End {
            return self.end(thread, event);
        }
        self.by_function.entry(function).or_default().count += 1;
        if part == CallPart::Begin {
            let stack = self.stacks.entry(thread).or_default();
            *stack.depths.entry(function).or_default() += 1;
            stack.calls.push(Call {
                span: event.span_id(),
                function,
                began: event.ts,
                callees_ns: 0,
            });
        }
    }

    /// Its begin may have been before `--since`.
    fn end(&mut self, thread: Thread, event: &Event) {
        let Some(stack) = self.stacks.get_mut(&thread) else { return };
        let Some(at) = stack.calls.iter().rposition(|it| it.span == event.span_id()) else {
            return;
        };
        let call = stack.calls.remove(at);
        let elapsed = event.ts.saturating_sub(call.began);
        let calls = self.by_function.entry(call.function).or_default();
        calls.timed += 1;
        calls.self_ns = calls.self_ns.saturating_add(elapsed.saturating_sub(call.callees_ns));
        let depth = stack.depths.entry(call.function).or_insert(1);
        *depth -= 1;
        if *depth == 0 {
            calls.total_ns = calls.total_ns.saturating_add(elapsed);
        }
        match stack.calls.last_mut() {
            Some(caller) => caller.callees_ns = caller.callees_ns.saturating_add(elapsed),
            None => _ = self.stacks.remove(&thread),
        }
    }

    pub fn finish(self) -> Vec<(FunctionId, Calls)> {
        let mut calls = Vec::from_iter(self.by_function);
        calls.sort_unstable_by_key(|&(id, calls)| (Reverse((calls.self_ns, calls.count)), id));
        calls
    }
}
