//! Which trace under the default root is the latest.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

/// The recording under the default root that began last.
pub fn latest_trace() -> anyhow::Result<PathBuf> {
    let root = ust_consumerd::output::default_root()?;
    let began = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        ust_ctf::find_traces(&entry.path()).ok()?;
        Some((metadata.created().or_else(|_| metadata.modified()).ok()?, entry.path()))
    };
    let latest = fs::read_dir(&root).into_iter().flatten().flatten().filter_map(began).max();
    let advice = || format!("{root:?} holds no trace; name a folder, or run `ustctl record` first");
    Ok(latest.with_context(advice)?.1)
}
