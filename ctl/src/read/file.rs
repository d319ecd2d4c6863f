//! The files that an export writes, or that are unpacked for a reader.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Only the owner may read an export, as with the trace that it comes from.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options
}

pub fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let sink: Box<dyn Write> =
        if is_stdout(path) { Box::new(io::stdout()) } else { Box::new(private_file().open(path)?) };
    let mut out = BufWriter::with_capacity(256 << 10, sink);
    fill(&mut out)?;
    Ok(out.flush()?)
}
