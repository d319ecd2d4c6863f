//! Finds the function that wanted a block, past those that only allocate for others.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use ust::__private::KeepErrno;
use ust_hooks::{Caller, FunctionSet};

/// After so many frames, the last one is taken.
const MOST_FRAMES: usize = 32;

const C_HELPERS: &[&str] = &["strdup", "strndup", "wcsdup", "reallocarray"];
/// How the symbols of `operator new` and of the standard library begin.
const CPP_HELPERS: &[&str] =
    &["_Znw", "_Zna", "_ZSt", "_ZNSt", "_ZNKSt", "_ZNSs", "_ZNSa", "_ZN9__gnu_cxx"];
/// The program's own closures are inlined into these.
const CPP_RUNNERS: &[&str] = &["6thread", "_Function_handler", "__invoke", "__function6__func"];
/// How paths begin. In `<T as Trait>::method` it is that of the type or of the trait.
const RUST_HELPERS: &[&str] = &[
    "__rust",
    "__rdl_",
    "alloc::",
    "core::fmt::",
    "hashbrown::",
    "std::alloc::",
    "std::collections::",
    "std::sys::alloc::",
];

static HELPERS: OnceLock<FunctionSet> = OnceLock::new();

pub fn start() {
    let helpers = FunctionSet::new(None, Box::new(is_helper));
    HELPERS.get_or_init(|| helpers);
}

fn is_helper(symbol: &str) -> bool {
    let begins = |name: &str, prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
    // Demangling every symbol of a large program would take seconds.
    let may_be_of_rust = ["alloc", "fmt", "hashbrown", "collections"].map(|it| symbol.contains(it));
    if may_be_of_rust.contains(&true)
        && let Ok(path) = rustc_demangle::try_demangle(symbol)
    {
        let path = format!("{path:#}");
        let (of_type, of_trait) = path.split_once(" as ").unwrap_or((&path, ""));
        let of_type = of_type.trim_start_matches(['<', '&']);
        // A type without a path, such as `T`, leaves it to the trait.
        return begins(if of_type.contains("::") { of_type } else { of_trait }, RUST_HELPERS);
    }
    C_HELPERS.contains(&symbol)
        || begins(symbol, &RUST_HELPERS[..2])
        || (begins(symbol, CPP_HELPERS) && !CPP_RUNNERS.iter().any(|it| symbol.contains(it)))
}

/// An address within the call instruction. The stack is unwound only if a helper has called us.
#[inline]
pub fn find(caller: &Caller) -> *const c_void {
    let call = caller.return_address.wrapping_sub(1);
    let helpers = HELPERS.get().filter(|helpers| helpers.contains(call));
    std::ptr::without_provenance(helpers.map_or(call, |helpers| unwind(helpers, call)))
}

struct Search<'a> {
    helpers: &'a FunctionSet,
    /// The outermost call so far.
    call: usize,
    /// How many frames beyond our own have been seen.
    frames: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visit, search: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

type Visit = unsafe extern "C" fn(frame: *mut c_void, search: *mut c_void) -> c_int;

#[inline(never)]
fn unwind(helpers: &FunctionSet, call: usize) -> usize {
    unsafe extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the unwinder passes a live frame, and the pointer that it was given below.
        let (address, search) = unsafe { (_Unwind_GetIP(frame), &mut *search.cast::<Search>()) };
        let Some(call) = address.checked_sub(1) else { return STOP };
        if search.frames == 0 && call != search.call {
            return GO_ON;
        }
        (search.call, search.frames) = (call, search.frames + 1);
        if search.frames < MOST_FRAMES && search.helpers.contains(call) { GO_ON } else { STOP }
    }

    let (_errno, mut search) = (KeepErrno::new(), Search { helpers, call, frames: 0 });
    // SAFETY: the search outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    search.call
}
