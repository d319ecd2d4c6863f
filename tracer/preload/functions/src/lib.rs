//! The hooks that `-finstrument-functions` calls. `ustctl record --functions` preloads them ahead
//! of libc's, which do nothing.

mod names;
mod open_calls;

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::Duration;

use ust::__private::clock_ns;
use ust::trace_mark;
use ust_abi::preload::CallFilter;
use ust_hooks::{Caller, constructor, export_with_caller};

use crate::names::NameFilter;
use crate::open_calls::{Call, Threads};

struct Hooks {
    names: NameFilter,
    depth: usize,
    min_duration_ns: Option<u64>,
    threads: Threads,
}

/// A hook reads symbol tables after a `dlopen`, and may be in a signal handler that has interrupted
/// the program's `malloc`.
#[global_allocator]
static OWN_HEAP: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

static HOOKS: OnceLock<Hooks> = OnceLock::new();

constructor!(start);
export_with_caller!(__cyg_profile_func_enter => enter);
export_with_caller!(__cyg_profile_func_exit => exit);

fn start() {
    let filter = CallFilter::parse(&std::env::var(CallFilter::VARIABLE).unwrap_or_default());
    let hooks = Hooks {
        names: NameFilter::new(&filter),
        depth: filter.depth.map_or(usize::MAX, |calls| calls as usize),
        min_duration_ns: filter.min_duration_ns,
        threads: Threads::new(),
    };
    HOOKS.get_or_init(|| hooks);
}

/// The hooks, if they have started and want the function's calls.
#[inline]
fn hooks_for(function: *const c_void) -> Option<&'static Hooks> {
    HOOKS.get().filter(|hooks| hooks.names.admits(function.addr()))
}

fn now() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC)
}

impl Hooks {
    /// A call that is not among the open ones has no known depth, so it is too deep for any limit.
    fn admits_depth(&self, call: Option<Call>) -> bool {
        call.map_or(self.depth == usize::MAX, |call| call.depth < self.depth)
    }
}

/// `call_site` is where `addr` will return to.
extern "C" fn enter(addr: *const c_void, call_site: *const c_void, _: usize, caller: &Caller) {
    let Some(hooks) = hooks_for(addr) else { return };
    let is_timed = |depth| hooks.min_duration_ns.is_some() && depth < hooks.depth;
    let began_ns = |depth| if is_timed(depth) { now() } else { 0 };
    let call = hooks.threads.enter(addr.addr(), caller, began_ns);
    if hooks.min_duration_ns.is_none() && hooks.admits_depth(call) {
        let (call, depth) = call.map_or((0, 0), |call| (call.number, call.depth as u16));
        trace_mark!(ust, func_entry, addr, call_site, call, depth);
    }
}

extern "C" fn exit(addr: *const c_void, call_site: *const c_void, _: usize, caller: &Caller) {
    let Some(hooks) = hooks_for(addr) else { return };
    let is_tail_call = caller.return_address == call_site.addr();
    let call = hooks.threads.exit(addr.addr(), caller, is_tail_call);
    match (hooks.min_duration_ns, call) {
        _ if !hooks.admits_depth(call) => {}
        (None, _) => trace_mark!(ust, func_exit, addr, call = call.map_or(0, |call| call.number)),
        (Some(least), Some(Call { number, began_ns, .. })) => {
            let ns = now().saturating_sub(began_ns);
            if ns >= least {
                let duration = Duration::from_nanos(ns);
                trace_mark!(ust, func_call, addr, call_site, call = number, duration);
            }
        }
        (Some(_), None) => {}
    }
}
