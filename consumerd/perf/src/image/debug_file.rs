//! Finds the separate file that holds a program's debug information, where `gdb` would.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::elf::{self, Elf, ElfFile};
use super::store::{below, hex};

const DEBUG_ROOT: &str = "/usr/lib/debug";

#[derive(Debug)]
pub struct DebugFile {
    file: ElfFile,
    /// For a program with no build id: the checksum that the file has yet to be held to.
    checksum: Option<u32>,
}

impl DebugFile {
    /// Looks below the process's `root`, then below ours, for the debug file of `program`.
    pub fn find(program: &Elf<'_, '_>, path: &Path, root: &Path) -> Option<Self> {
        let build_id = elf::build_id(program);
        let link = program.gnu_debuglink().ok().flatten();
        let mut places = Vec::from_iter(build_id.as_deref().and_then(by_build_id));
        if let (Some((name, _)), Some(dir)) = (link, path.parent()) {
            let dirs = [dir.to_owned(), dir.join(".debug"), below(Path::new(DEBUG_ROOT), dir)];
            places.extend(dirs.map(|dir| dir.join(OsStr::from_bytes(name))));
        }
        places.retain(|place| place != path);
        let mut places = places.into_iter().flat_map(|place| [below(root, &place), place]);
        let file = places.find_map(|place| open_build(&place, build_id.as_deref()))?;
        Some(Self { file, checksum: link.filter(|_| build_id.is_none()).map(|link| link.1) })
    }

    /// The file, if it belongs to the program. This may read all of it.
    pub fn verified(&self) -> Option<&ElfFile> {
        let belongs = self.checksum.is_none_or(|wanted| checksum(&self.file) == Some(wanted));
        belongs.then_some(&self.file)
    }
}

/// MiniDebugInfo: a compressed ELF file of symbols, which Fedora and others leave in a stripped one.
pub fn embedded(program: &Elf<'_, '_>) -> Option<ElfFile> {
    const MOST_BYTES: u64 = 256 << 20;
    program.section_by_name(".gnu_debugdata")?;
    let packed = elf::section(program, ".gnu_debugdata");
    ElfFile::in_memory(lzma_rust2::XzReader::new(packed.bytes(), false).take(MOST_BYTES))
}

/// The file to which `dwz` has moved what several debug files share.
pub fn supplement(debug: &Elf<'_, '_>) -> Option<ElfFile> {
    let (name, build_id) = debug.gnu_debugaltlink().ok()??;
    let mut places = by_build_id(build_id).into_iter().chain([OsStr::from_bytes(name).into()]);
    places.find_map(|place| open_build(&place, Some(build_id)))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest)).into())
}

fn open_build(path: &Path, build_id: Option<&[u8]>) -> Option<ElfFile> {
    let file = ElfFile::open(path)?;
    (file.parse(|elf| Some(elf::build_id(elf)))?.as_deref() == build_id).then_some(file)
}

fn checksum(file: &ElfFile) -> Option<u32> {
    if file.version.len > elf::MAX_READ_BYTES {
        return None;
    }
    let mut reader = BufReader::new(file.cursor().take(file.version.len));
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf().ok()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Some(hasher.finalize())
}
