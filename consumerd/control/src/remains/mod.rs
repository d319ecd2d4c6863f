//! Rebuilds segments from what a process has left: a dump, or a core.
//!
//! Each becomes a sparse memfd with the same layout, so all that reads a segment reads these too.
//! Its [`Remains`] say which parts are real, since a missing part reads as zeros.

mod core_file;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use ust_abi::postmortem::{DUMP_MAGIC, END, THREAD};
use ust_abi::segment::{self, FRONT_BYTES, Identity};

use crate::procfs;
use crate::segment::Segment;

/// The kernel keeps 15 bytes of a thread's name.
const THREAD_CHUNK_BYTES: u64 = 4 + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemainsKind {
    Dump,
    Core,
}

impl RemainsKind {
    /// What the file is, by its first bytes.
    fn of(file: &File) -> io::Result<Option<Self>> {
        let mut start = Vec::new();
        file.take(DUMP_MAGIC.len() as u64).read_to_end(&mut start)?;
        Ok(match &start {
            start if *start == DUMP_MAGIC => Some(Self::Dump),
            start if start.starts_with(b"\x7fELF") => Some(Self::Core),
            _ => None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Dump => "dump",
            Self::Core => "core",
        }
    }
}

/// What is known of a segment that was rebuilt from a file.
#[derive(Clone, Debug)]
pub struct Remains {
    pub kind: RemainsKind,
    /// The file ends too soon.
    pub is_cut: bool,
    pub threads: Vec<(u32, String)>,
    /// The parts of the segment that the file had: from each start to its end.
    held: BTreeMap<u64, u64>,
}

impl Remains {
    /// How far the file has the segment's bytes, from `start` on.
    pub fn held_until(&self, mut start: u64) -> u64 {
        while let Some((_, &end)) = self.held.range(..=start).next_back().filter(|it| *it.1 > start)
        {
            start = end;
        }
        start
    }
}

/// The segments in a dump or a core.
pub fn open_remains(path: &Path) -> Result<Vec<Segment>> {
    let open = || {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = File::open(path)?;
        match RemainsKind::of(&file)? {
            Some(RemainsKind::Dump) => Ok(vec![read_dump(&file)?]),
            Some(RemainsKind::Core) => core_file::read(&file),
            None if file.metadata()?.len() == 0 => bail!("it is empty"),
            None => bail!(
                "it is not a folder, a ust dump or a core; a compressed core must be unpacked first"
            ),
        }
    };
    open().with_context(|| format!("cannot read {path:?}"))
}

fn read_dump(file: &File) -> Result<Segment> {
    let (mut rebuilt, mut at) = (Rebuilt::new(RemainsKind::Dump)?, DUMP_MAGIC.len() as u64);
    let mut head = [[0; 8]; 2];
    rebuilt.remains.is_cut = true;
    while file.read_exact_at(head.as_flattened_mut(), at).is_ok() {
        let [offset, len] = head.map(u64::from_le_bytes);
        let bytes = at + 16..(at + 16).saturating_add(len);
        match offset {
            END => {
                rebuilt.remains.is_cut = false;
                break;
            }
            THREAD if len <= THREAD_CHUNK_BYTES => {
                let mut chunk = vec![0; len as usize];
                if file.read_exact_at(&mut chunk, bytes.start).is_ok()
                    && let Some((tid, name)) = chunk.split_first_chunk()
                {
                    let name = String::from_utf8_lossy(name).into_owned();
                    rebuilt.remains.threads.push((u32::from_le_bytes(*tid), name));
                }
            }
            // What follows a head that makes no sense is as good as cut off.
            _ if offset.saturating_add(len) > Rebuilt::BYTES || (offset, len) == (0, 0) => break,
            _ => rebuilt.copy(file, bytes.clone(), offset)?,
        }
        at = bytes.end;
    }
    rebuilt.segment()?.context("it is cut or damaged before its first event")
}

/// A segment while it is being filled.
struct Rebuilt {
    file: File,
    remains: Remains,
}

impl Rebuilt {
    const BYTES: u64 = segment::file_bytes(64);

    fn new(kind: RemainsKind) -> Result<Self> {
        let file = File::from(memfd_create(c"ust-remains", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(Self::BYTES).context("cannot make a sparse file; is `ulimit -f` set?")?;
        let remains = Remains { kind, is_cut: false, threads: Vec::new(), held: BTreeMap::new() };
        Ok(Self { file, remains })
    }

    /// Puts as much of `bytes` as `from` has at `offset`.
    fn copy(&mut self, mut from: &File, bytes: Range<u64>, offset: u64) -> io::Result<()> {
        let len = bytes.end.min(from.metadata()?.len()).saturating_sub(bytes.start);
        if len > 0 {
            from.seek(SeekFrom::Start(bytes.start))?;
            self.file.seek(SeekFrom::Start(offset))?;
            let end = offset + io::copy(&mut from.take(len), &mut self.file)?;
            let known = self.remains.held.entry(offset).or_default();
            *known = end.max(*known);
        }
        Ok(())
    }

    /// With what has been copied so far. `None` if that does not begin as a segment does.
    fn segment(&self) -> Result<Option<Segment>> {
        if self.remains.held_until(0) < FRONT_BYTES as u64 {
            return Ok(None);
        }
        // The file has the whole catalog, even if the process had inherited a part.
        self.file.write_all_at(&[0; 4], offset_of!(Identity, inherited_catalog_bytes) as u64)?;
        let segment = Segment::open(&procfs::own_descriptor(&self.file), None, |_| None)?;
        Ok(segment.map(|segment| segment.of_remains(self.remains.clone())))
    }
}
