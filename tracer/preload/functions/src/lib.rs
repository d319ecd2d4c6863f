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
use ust_preload::{Caller, constructor, export_with_caller};

use crate::names::NameFilter;
use crate::open_calls::{Call, Threads};

struct Recorder {
    names: NameFilter,
    depth: usize,
    min_duration_ns: Option<u64>,
    threads: Threads,
}

static RECORDER: OnceLock<Recorder> = OnceLock::new();

constructor!(start);
export_with_caller!(__cyg_profile_func_enter => enter);
export_with_caller!(__cyg_profile_func_exit => exit);

fn start() {
    let filter = CallFilter::parse(&std::env::var(CallFilter::VARIABLE).unwrap_or_default());
    let recorder = Recorder {
        names: NameFilter::new(&filter),
        depth: filter.depth.map_or(usize::MAX, |calls| calls as usize),
        min_duration_ns: filter.min_duration_ns,
        threads: Threads::new(),
    };
    RECORDER.get_or_init(|| recorder);
}

/// The recorder, if it has started and wants the function's calls.
#[inline]
fn recorder_of(function: *const c_void) -> Option<&'static Recorder> {
    RECORDER.get().filter(|recorder| recorder.names.admits(function.addr()))
}

fn now() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC)
}

impl Recorder {
    /// A call that is not among the open ones has no known depth, so it is too deep for any limit.
    fn admits_depth(&self, call: Option<Call>) -> bool {
        call.map_or(self.depth == usize::MAX, |call| call.depth < self.depth)
    }
}

/// `call_site` is where `addr` will return to.
extern "C" fn enter(addr: *const c_void, call_site: *const c_void, _: usize, caller: &Caller) {
    let Some(recorder) = recorder_of(addr) else { return };
    let is_timed = |depth| recorder.min_duration_ns.is_some() && depth < recorder.depth;
    let began_ns = |depth| if is_timed(depth) { now() } else { 0 };
    let call = recorder.threads.enter(addr.addr(), caller, began_ns);
    if recorder.min_duration_ns.is_none() && recorder.admits_depth(call) {
        trace_mark!(ust, func_entry, addr, call_site, call = call.map_or(0, |call| call.number));
    }
}

extern "C" fn exit(addr: *const c_void, call_site: *const c_void, _: usize, caller: &Caller) {
    let Some(recorder) = recorder_of(addr) else { return };
    let is_tail_call = caller.return_address == call_site.addr();
    let call = recorder.threads.exit(addr.addr(), caller, is_tail_call);
    match (recorder.min_duration_ns, call) {
        _ if !recorder.admits_depth(call) => {}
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
