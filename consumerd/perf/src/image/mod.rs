//! Executables and libraries: finding the right file, and reading what it says of its code.

mod cfi;
mod debug_file;
mod elf;
mod go;
mod kallsyms;
mod perf_map;
mod store;
mod symbols;

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use object::{Object, ObjectSegment};
use ust_ctf::journal::{Location, SourceFrame};

use self::cfi::Cfi;
pub use self::cfi::{Expression, Rule, Step};
use self::debug_file::DebugFile;
use self::elf::ElfFile;
use self::kallsyms::Kallsyms;
use self::perf_map::PerfMap;
pub use self::store::{Store, hex};
use self::symbols::Symbols;
use crate::lock;

/// Code that has one name. Its tables are read when first needed.
pub struct Image {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    /// The location ids that its offsets have been given.
    pub locations: Mutex<BTreeMap<u64, u32>>,
    contents: Contents,
}

enum Contents {
    Program(Box<Program>),
    Kernel(OnceLock<Kallsyms>),
    Generated(Mutex<PerfMap>),
    /// A file that is gone.
    Unknown,
}

struct Program {
    file: ElfFile,
    debug: Option<DebugFile>,
    /// Each loaded range of the file, with the address at which it was linked.
    segments: Vec<(Range<u64>, u64)>,
    cfi: OnceLock<Mutex<Cfi>>,
    symbols: OnceLock<Mutex<Symbols>>,
}

impl Program {
    fn cfi(&self) -> &Mutex<Cfi> {
        self.cfi.get_or_init(|| Cfi::load(&self.file).into())
    }

    /// See [`Location::range`].
    fn range(&self, offset: u64) -> Option<(u64, u64)> {
        const PAGE: u64 = 4096;
        let address = self.address(offset)?;
        let page = || address / PAGE * PAGE..(address / PAGE * PAGE).saturating_add(PAGE);
        let range = lock(self.cfi()).function(address).unwrap_or_else(page);
        Some((range.start, range.end))
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }
}

impl Image {
    fn new(path: &Path, build_id: Option<Vec<u8>>, contents: Contents) -> Self {
        Self { path: path.to_owned(), build_id, locations: Mutex::default(), contents }
    }

    pub fn unknown(path: &Path, build_id: Option<Vec<u8>>) -> Self {
        Self::new(path, build_id, Contents::Unknown)
    }

    /// Its offsets are addresses.
    pub fn kernel() -> Self {
        Self::new(Path::new("[kernel]"), None, Contents::Kernel(OnceLock::new()))
    }

    /// The code that process `pid` generates, which it had by the time `ts`. Its offsets are addresses.
    pub fn generated(pid: u32, ts: u64) -> Self {
        Self::new(Path::new("[anon]"), None, Contents::Generated(PerfMap::of(pid, ts).into()))
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.contents, Contents::Generated(_))
    }

    /// Whether this user may see the kernel's symbols.
    pub fn kernel_has_names() -> bool {
        Kallsyms::are_visible()
    }

    /// Reads the headers of `file`, which is at `path` for a process whose root is `root`.
    fn program(path: &Path, file: ElfFile, root: &Path) -> Option<Self> {
        let (build_id, segments, debug) = file.parse(|elf| {
            let segments = elf.segments().map(|segment| {
                let (offset, len) = segment.file_range();
                (offset..offset.saturating_add(len), segment.address())
            });
            Some((elf::build_id(elf), segments.collect(), DebugFile::find(elf, path, root)))
        })?;
        let program =
            Program { file, debug, segments, cfi: OnceLock::new(), symbols: OnceLock::new() };
        Some(Self::new(path, build_id, Contents::Program(Box::new(program))))
    }

    fn file(&self) -> Option<&ElfFile> {
        match &self.contents {
            Contents::Program(program) => Some(&program.file),
            Contents::Kernel(_) | Contents::Generated(_) | Contents::Unknown => None,
        }
    }

    /// Whether its offsets mean anything, now or to someone who has the file.
    pub fn has_offsets(&self) -> bool {
        self.build_id.is_some() || !matches!(self.contents, Contents::Unknown)
    }

    /// How to find the caller of the code at `offset`.
    pub fn step(&self, offset: u64) -> Option<Arc<Step>> {
        let Contents::Program(program) = &self.contents else { return None };
        lock(program.cfi()).step(program.address(offset)?)
    }

    /// Fills `code` with the file's bytes from `offset` on.
    pub fn read(&self, offset: u64, code: &mut [u8]) -> Option<()> {
        let mut cursor = self.file()?.cursor();
        cursor.seek(SeekFrom::Start(offset)).and_then(|_| cursor.read_exact(code)).ok()
    }

    /// The first call may take seconds.
    pub fn location(&self, offset: u64) -> Location {
        let frames = self.frames(offset);
        let range = match &self.contents {
            Contents::Program(program) if frames.is_empty() => program.range(offset),
            _ => None,
        };
        Location { image: self.path.to_string_lossy().into_owned(), offset, frames, range }
    }

    /// The functions at `offset`, innermost first.
    fn frames(&self, offset: u64) -> Vec<SourceFrame> {
        match &self.contents {
            Contents::Program(program) => {
                let symbols = program.symbols.get_or_init(|| {
                    let debug = program.debug.as_ref().and_then(DebugFile::verified);
                    Symbols::load(&program.file, debug).into()
                });
                let address = program.address(offset);
                address.map(|address| lock(symbols).frames(address)).unwrap_or_default()
            }
            Contents::Kernel(symbols) => {
                symbols.get_or_init(Kallsyms::load).frame(offset).into_iter().collect()
            }
            Contents::Generated(map) => {
                let mut map = lock(map);
                // Later samples there get new locations, and so the new names.
                map.read_on(|replaced| {
                    lock(&self.locations).extract_if(replaced, |_, _| true).for_each(drop);
                });
                let frame =
                    |name: &str| SourceFrame { function: name.into(), ..Default::default() };
                Vec::from_iter(map.name_at(offset).map(frame))
            }
            Contents::Unknown => Vec::new(),
        }
    }
}
