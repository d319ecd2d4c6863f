//! Counts and times the calls of instrumented functions.

use std::cmp::Reverse;

use foldhash::HashMap;
use ust_ctf::{Event, Value};
use ust_requests::Thread;

use super::functions::FunctionId;

pub const FUNCTION_ENTRY: &str = "ust/func_entry";
pub const FUNCTION_EXIT: &str = "ust/func_exit";

/// A trace that drops exits would deepen a stack without end. Past this, we begin it anew.
const MAX_DEPTH: usize = 1 << 16;

/// The times are of the calls that both began and ended within the trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub count: u64,
    /// From entry to exit. A recursive call is within its caller's time, and adds nothing.
    pub total_ns: u64,
    /// Less the time in the instrumented functions that it called.
    pub self_ns: u64,
}

#[derive(Debug)]
struct Call {
    address: u64,
    function: FunctionId,
    began: u64,
    callees_ns: u64,
}

#[derive(Debug, Default)]
struct Stack {
    calls: Vec<Call>,
    /// How often each address is in `calls`.
    depths: HashMap<u64, u32>,
}

#[derive(Debug, Default)]
pub struct CallStacks {
    stacks: HashMap<Thread, Stack>,
    by_function: HashMap<FunctionId, Calls>,
}

impl CallStacks {
    /// Takes in an event, if it is an entry or an exit. `name` finds the function at an address.
    pub fn add(
        &mut self,
        thread: Thread,
        event: &Event,
        name: impl FnOnce(u64) -> Option<FunctionId>,
    ) {
        let enters = event.class.name == FUNCTION_ENTRY;
        if !enters && event.class.name != FUNCTION_EXIT {
            return;
        }
        let Some(Value::Pointer(address)) = event.value("addr") else { return };
        if !enters {
            self.exit(thread, address, event.ts);
        } else if let Some(function) = name(address) {
            self.by_function.entry(function).or_default().count += 1;
            let stack = self.stacks.entry(thread).or_default();
            if stack.calls.len() == MAX_DEPTH {
                *stack = Stack::default();
            }
            *stack.depths.entry(address).or_default() += 1;
            stack.calls.push(Call { address, function, began: event.ts, callees_ns: 0 });
        }
    }

    /// Calls above the one that ends were left by `longjmp`, or lost their exits. They end too.
    fn exit(&mut self, thread: Thread, address: u64, ts: u64) {
        let Some(stack) = self.stacks.get_mut(&thread) else { return };
        if stack.depths.get(&address).is_none_or(|&depth| depth == 0) {
            return;
        }
        while let Some(call) = stack.calls.pop() {
            let elapsed = ts.saturating_sub(call.began);
            let calls = self.by_function.entry(call.function).or_default();
            calls.self_ns = calls.self_ns.saturating_add(elapsed.saturating_sub(call.callees_ns));
            let depth = stack.depths.entry(call.address).or_insert(1);
            *depth -= 1;
            if *depth == 0 {
                calls.total_ns = calls.total_ns.saturating_add(elapsed);
            }
            if let Some(caller) = stack.calls.last_mut() {
                caller.callees_ns = caller.callees_ns.saturating_add(elapsed);
            }
            if call.address == address {
                break;
            }
        }
        if stack.calls.is_empty() {
            self.stacks.remove(&thread);
        }
    }

    pub fn finish(self) -> Vec<(FunctionId, Calls)> {
        let mut calls = Vec::from_iter(self.by_function);
        calls.sort_unstable_by_key(|&(id, calls)| (Reverse((calls.self_ns, calls.count)), id));
        calls
    }
}
