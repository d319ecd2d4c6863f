//! The process's executable memory, and the functions in it. Nothing here takes the loader's lock,
//! which a hook's caller may hold.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<usize>,
    offset: u64,
    inode: u64,
    path: PathBuf,
}

pub fn all() -> io::Result<Vec<Region>> {
    let maps = fs::read("/proc/thread-self/maps")?;
    Ok(maps.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _device, inode) = (word()?, word()?, word()?, word()?, word()?);
    let (start, end) = range.split_once('-').filter(|_| access.contains('x'))?;
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    Some(Region {
        addresses: address(start)?..address(end)?,
        offset: u64::from_str_radix(offset, 16).ok()?,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

impl Region {
    /// The addresses of the functions whose symbols `is_wanted`, in order. With `import`, a file
    /// that does not use that symbol has none, and nor has one that is gone or forbidden. It fails if
    /// a later try may do better.
    pub fn functions(
        &self,
        import: Option<&str>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> io::Result<Vec<Range<usize>>> {
        // Opening a device, which may be mapped too, could have effects.
        let is_there =
            fs::metadata(&self.path).is_ok_and(|it| it.is_file() && it.ino() == self.inode);
        match is_there.then(|| File::open(&self.path)) {
            Some(Ok(file)) => Ok(self.functions_in(file, import, is_wanted).unwrap_or_default()),
            Some(Err(error)) if error.kind() != ErrorKind::PermissionDenied => Err(error),
            Some(Err(_)) | None => Ok(Vec::new()),
        }
    }

    fn functions_in(
        &self,
        file: File,
        import: Option<&str>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Option<Vec<Range<usize>>> {
        let file = ReadCache::new(file);
        let elf = object::File::parse(&file).ok()?;
        if import.is_some_and(|name| elf.dynamic_symbols().all(|it| it.name() != Ok(name))) {
            return None;
        }
        let segments = Vec::from_iter(elf.segments().map(|it| (it.address(), it.file_range())));
        let in_memory = |linked: u64| {
            let offset = segments.iter().find_map(|&(address, (offset, len))| {
                offset.checked_add(linked.checked_sub(address).filter(|&into| into < len)?)
            });
            let into = usize::try_from(offset?.checked_sub(self.offset)?).ok()?;
            self.addresses.start.checked_add(into).filter(|it| self.addresses.contains(it))
        };
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        let wanted = symbols
            .filter(|it| it.kind() == SymbolKind::Text && it.is_definition() && it.size() > 0)
            .filter(|it| it.name().is_ok_and(is_wanted));
        let mut functions = Vec::from_iter(wanted.filter_map(|symbol| {
            let start = in_memory(symbol.address())?;
            Some(start..start.checked_add(symbol.size() as usize)?)
        }));
        functions.sort_unstable_by_key(|function| (function.start, function.end));
        functions.dedup();
        Some(functions)
    }
}
