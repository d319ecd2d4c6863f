//! `--function` and `--skip-function`.

use cpp_demangle::{DemangleOptions, Symbol};
use ust_abi::pattern::glob;
use ust_abi::preload::CallFilter;
use ust_hooks::FunctionSet;

/// Only a file that calls this has instrumented functions.
const HOOK: &str = "__cyg_profile_func_enter";

pub enum NameFilter {
    All,
    Only(FunctionSet),
    AllBut(FunctionSet),
}

impl NameFilter {
    pub fn new(filter: &CallFilter) -> Self {
        let CallFilter { only, skipped, .. } = filter.clone();
        let set = |is_member| FunctionSet::new(Some(HOOK), is_member);
        match (only.is_empty(), skipped.is_empty()) {
            (true, true) => Self::All,
            (true, false) => Self::AllBut(set(Box::new(move |it| fits(&skipped, &spellings(it))))),
            (false, _) => Self::Only(set(Box::new(move |symbol| {
                let names = spellings(symbol);
                fits(&only, &names) && !fits(&skipped, &names)
            }))),
        }
    }

    #[inline]
    pub fn admits(&self, function: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(set) => set.contains(function),
            Self::AllBut(set) => !set.contains(function),
        }
    }
}

fn fits(patterns: &[String], names: &[String]) -> bool {
    names.iter().any(|name| patterns.iter().any(|it| glob(it.as_bytes(), name.as_bytes())))
}

/// The ways in which a user may name a function: in full, or without its parameters, its template's
/// arguments or its path.
fn spellings(symbol: &str) -> Vec<String> {
    let mut names = demangled(symbol);
    let bare = names.last().and_then(|name| name.split('<').next()).unwrap_or_default();
    let shorter = [bare, bare.rsplit("::").next().unwrap_or_default()].map(str::to_owned);
    names.extend(shorter.into_iter().filter(|name| !name.is_empty()));
    names
}

/// The last has no parameters.
fn demangled(symbol: &str) -> Vec<String> {
    if let Ok(of_rust) = rustc_demangle::try_demangle(symbol) {
        return vec![format!("{of_rust:#}")];
    }
    let Some(of_cpp) = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten() else {
        return vec![symbol.to_owned()];
    };
    let options = [DemangleOptions::new(), DemangleOptions::new().no_params().no_return_type()];
    options.iter().flat_map(|options| of_cpp.demangle_with_options(options)).collect()
}
