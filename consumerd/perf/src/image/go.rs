//! The table of functions that Go's runtime needs, and that stripping therefore leaves.
//!
//! ```text
//! header:   u32 magic   u16 0   u8 instruction size   u8 word size   and then these words:
//!           functions, files, start of the code, offsets of 4 other tables (names first), offset of
//!           the index
//! index:    for each function: u32 offset in the code, u32 offset of its record from the index;
//!           then the u32 end of the code
//! record:   u32 offset in the code   u32 offset among the names ...
//! ```

use std::ffi::CStr;
use std::ops::Range;

use object::{Object, ObjectSection};

use super::elf::{self, Elf};

/// Those of Go 1.18 and 1.20. Both layouts are the same as far as this reads them.
const MAGICS: [u32; 2] = [0xFFFF_FFF0, 0xFFFF_FFF1];
const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];

/// `None` unless the file has such a table.
pub fn functions(elf: &Elf<'_, '_>) -> Option<Vec<(Range<u64>, String)>> {
    let name = SECTIONS.into_iter().find(|name| elf.section_by_name(name).is_some())?;
    let table = elf::section(elf, name);
    let table = table.bytes();
    let number = |bytes: &[u8], at: usize, width: usize| {
        let bytes = bytes.get(at..)?.get(..width)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    };
    let width = usize::from(*table.get(7).filter(|width| [4, 8].contains(*width))?);
    MAGICS.contains(&(number(table, 0, 4)? as u32)).then_some(())?;
    let word = |index: usize| number(table, 8 + index * width, width);
    let part = |index: usize| table.get(usize::try_from(word(index)?).ok()?..);
    let (names, index) = (part(3)?, part(7)?);
    let code = match word(2)? {
        // The start is not stored. It is that of `.text`, unless a C linker has put code in front.
        0 if elf.section_by_name(".init").is_none() => elf.section_by_name(".text")?.address(),
        0 => return None,
        start => start,
    };
    let function = |at: usize| {
        let [start, record, end] = [0, 4, 8].map(|field| number(index, 8 * at + field, 4));
        let name = names.get(number(index, record? as usize + 4, 4)? as usize..)?;
        let name = CStr::from_bytes_until_nul(&name[..name.len().min(4096)]).ok();
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        Some((code.checked_add(start?)?..code.checked_add(end?)?, name))
    };
    (0..usize::try_from(word(0)?).ok()?).map(function).collect()
}
