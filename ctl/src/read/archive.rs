//! Traces in one `.tar.zst` file, to hand to someone.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use nix::sys::statvfs::statvfs;
use tar::{Archive, Builder, EntryType, HeaderMode};
use ust_ctf::open_regular;

use super::file::private_file;
use crate::render::progress::bar_style;
use crate::render::units::Bytes;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// Less than this is over too soon for a bar.
const LEAST_SHOWN_BYTES: u64 = 32 << 20;

fn bar(message: &'static str, bytes: u64) -> ProgressBar {
    let bar =
        if bytes < LEAST_SHOWN_BYTES { ProgressBar::hidden() } else { ProgressBar::new(bytes) };
    bar.with_style(bar_style()).with_message(message).with_finish(ProgressFinish::AndClear)
}

/// Packs what `dir` holds, about `bytes` in all, into a folder called `name`.
pub fn pack(dir: &Path, name: &Path, bytes: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut zstd = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    zstd.include_checksum(true)?;
    let mut tar = Builder::new(bar("packing", bytes).wrap_write(&mut zstd));
    tar.mode(HeaderMode::Complete);
    tar.sparse(false);
    tar.append_dir_all(name, dir)?;
    tar.into_inner()?;
    zstd.finish().map(drop)
}

pub fn is_archive(path: &Path) -> bool {
    let mut start = [0; ZSTD_MAGIC.len()];
    open_regular(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == ZSTD_MAGIC
}

/// It may be from anyone, so only plain files are taken, and their modes are not.
pub fn unpack(path: &Path, dir: &Path) -> Result<()> {
    let unpack = || {
        let file = File::open(path)?;
        let file = bar("unpacking", file.metadata()?.len()).wrap_read(file);
        let mut archive = Archive::new(zstd::Decoder::new(file)?);
        for (index, entry) in archive.entries()?.enumerate() {
            let mut entry = match entry {
                // The message would quote the bytes that are no header.
                Err(error) if index == 0 && error.kind() != io::ErrorKind::UnexpectedEof => {
                    bail!(
                        "it is not a tar archive, or is damaged; a compressed core must be unpacked first"
                    )
                }
                entry => entry?,
            };
            if entry.header().entry_type() == EntryType::Regular {
                let (name, bytes) = (entry.path()?.into_owned(), entry.size());
                unpack_file(&mut entry, &name, bytes, dir)?;
            }
        }
        // The checksum is at the very end.
        io::copy(&mut archive.into_inner().take(1 << 20), &mut io::sink())?;
        ensure!(ust_ctf::find_traces(dir).is_ok(), "it holds no trace of ust's");
        Ok(())
    };
    unpack().with_context(|| format!("cannot unpack {path:?}"))
}

fn unpack_file(from: &mut impl Read, name: &Path, bytes: u64, dir: &Path) -> Result<()> {
    let is_inside =
        name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "its file {name:?} would land outside the archive's folder");
    let disk = statvfs(dir)?;
    #[allow(clippy::useless_conversion, reason = "they have 32 bits on some targets")]
    let room = u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into());
    ensure!(
        bytes <= room,
        "its file {name:?} has {}, and {dir:?} has room for {}; set TMPDIR to a larger place",
        Bytes(bytes),
        Bytes(room)
    );
    let path = dir.join(name);
    path.parent().map(fs::create_dir_all).transpose()?;
    ensure!(io::copy(from, &mut private_file().open(&path)?)? == bytes, "it is cut short");
    Ok(())
}
