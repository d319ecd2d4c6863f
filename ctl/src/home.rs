//! Where traces go by default, and which one is the latest.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

/// `~/.usttraces`.
pub fn output_root() -> anyhow::Result<PathBuf> {
    let home = std::env::home_dir().context("there is no home folder; name a trace's folder")?;
    Ok(home.join(".usttraces"))
}

/// The recording under the default root that began last.
pub fn latest_trace() -> anyhow::Result<PathBuf> {
    let root = output_root()?;
    let began = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        ust_ctf::find_traces(&entry.path()).ok()?;
        Some((metadata.created().or_else(|_| metadata.modified()).ok()?, entry.path()))
    };
    let latest = fs::read_dir(&root).into_iter().flatten().flatten().filter_map(began).max();
    let advice = || format!("{root:?} holds no trace; name a folder, or run `ustctl record` first");
    Ok(latest.with_context(advice)?.1)
}
