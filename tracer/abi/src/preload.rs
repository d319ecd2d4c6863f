//! What the libraries of `--functions` and `--malloc` agree on with the tools.

use std::fmt;

/// A call begins. Its `call` is a number that rises on each thread, or 0 if it has none. Its
/// `depth` says within how many open calls it lies.
pub const FUNCTION_ENTRY: &str = "ust/func_entry";
/// It has the `call` of its entry, or 0 if that is not known.
pub const FUNCTION_EXIT: &str = "ust/func_exit";
/// Stands for both under `--min-duration`. It comes at the exit, with the call's `duration`.
pub const FUNCTION_CALL: &str = "ust/func_call";
pub const FUNCTION_MARKERS: [&str; 3] = [FUNCTION_ENTRY, FUNCTION_EXIT, FUNCTION_CALL];

pub const FREE: &str = "ust/free";
pub const REALLOC: &str = "ust/realloc";
/// Each has a `size`, a `ptr` and a `caller`.
pub const ALLOCATING_MARKERS: [&str; 8] = [
    "ust/malloc",
    "ust/calloc",
    REALLOC,
    "ust/memalign",
    "ust/aligned_alloc",
    "ust/posix_memalign",
    "ust/valloc",
    "ust/pvalloc",
];

/// The field of a marker that holds an address in the code, which the recorder is to name.
pub fn code_field(marker: &str) -> Option<&'static str> {
    let of_calls = FUNCTION_MARKERS.contains(&marker).then_some("addr");
    of_calls.or_else(|| ALLOCATING_MARKERS.contains(&marker).then_some("caller"))
}

/// Which calls are recorded. The variable holds it as `Display` writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallFilter {
    /// Patterns for the functions' names. With none, every function is wanted.
    pub only: Vec<String>,
    pub skipped: Vec<String>,
    /// Calls that lie within this many recorded ones are left out.
    pub depth: Option<u32>,
    pub min_duration_ns: Option<u64>,
}

impl CallFilter {
    pub const VARIABLE: &str = "UST_CALL_FILTER";

    /// As a user would type them.
    pub fn flags(&self) -> Vec<String> {
        let only = self.only.iter().map(|name| format!("--function {name}"));
        let skipped = self.skipped.iter().map(|name| format!("--skip-function {name}"));
        let depth = self.depth.map(|calls| format!("--depth {calls}"));
        let least = self.min_duration_ns.map(|ns| format!("--min-duration {ns}ns"));
        only.chain(skipped).chain(depth).chain(least).collect()
    }

    /// A line that makes no sense is passed over.
    pub fn parse(text: &str) -> Self {
        let mut filter = Self::default();
        for line in text.lines().filter_map(|line| line.split_once(' ')) {
            match line {
                ("only", pattern) => filter.only.push(pattern.to_owned()),
                ("skip", pattern) => filter.skipped.push(pattern.to_owned()),
                ("depth", calls) => filter.depth = calls.parse().ok(),
                ("min", ns) => filter.min_duration_ns = ns.parse().ok(),
                _ => {}
            }
        }
        filter
    }
}

impl fmt::Display for CallFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.only.iter().try_for_each(|pattern| writeln!(f, "only {pattern}"))?;
        self.skipped.iter().try_for_each(|pattern| writeln!(f, "skip {pattern}"))?;
        self.depth.iter().try_for_each(|calls| writeln!(f, "depth {calls}"))?;
        self.min_duration_ns.iter().try_for_each(|ns| writeln!(f, "min {ns}"))
    }
}
