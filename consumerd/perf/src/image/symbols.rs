//! Turns a program's addresses into functions, files and lines.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::convert::Infallible;
use std::ops::Range;

use addr2line::Context;
use gimli::{Dwarf, SectionId};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use ust_ctf::journal::SourceFrame;

use super::elf::{self, Bytes, Elf, ElfFile};
use super::{debug_file, go};

/// The linker's stubs for calls into other libraries, which have no symbols.
const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

struct Function {
    range: Range<u64>,
    name: Box<str>,
    global: bool,
}

pub struct Symbols {
    /// In order of address.
    functions: Vec<Function>,
    dwarf: Option<Context<Bytes>>,
}

impl Symbols {
    pub fn load(program: &ElfFile, debug: Option<&ElfFile>) -> Self {
        let files = || debug.into_iter().chain([program]);
        let embedded = program.parse(debug_file::embedded);
        let tables =
            files().chain(&embedded).filter_map(|file| file.parse(|elf| Some(functions(elf))));
        let mut functions: Vec<_> = tables.flatten().collect();
        // Of a function's aliases, keep the one that its callers would have written.
        functions.sort_by_key(|Function { range, name, global }| {
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
            (range.start, name.contains('@'), !global, underscores, Reverse(name.len()))
        });
        functions.dedup_by_key(|function| function.range.start);
        Self { functions, dwarf: files().find_map(|file| file.parse(dwarf)) }
    }

    /// Innermost first. An address that no function covers gets no name, not its neighbour's.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = self.described(address).unwrap_or_default();
        let after = self.functions.partition_point(|function| function.range.start <= address);
        // The symbol has the full path of a function that line tables alone give a bare name.
        if let Some(symbol) = self.functions[..after].last().filter(|f| f.range.contains(&address))
        {
            let outermost = frames.pop().unwrap_or_default();
            frames.push(SourceFrame { function: demangle(&symbol.name), ..outermost });
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames
    }

    fn described(&self, address: u64) -> Option<Vec<SourceFrame>> {
        let mut found = self.dwarf.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            frames.push(SourceFrame {
                function: name.map(|name| demangle(&name)).unwrap_or_default(),
                file: frame.location.as_ref().and_then(|place| place.file).map(str::to_owned),
                line: frame.location.and_then(|place| place.line),
            });
        }
        Some(frames)
    }
}

fn demangle(name: &str) -> String {
    let unversioned = name.split('@').next().unwrap_or(name);
    // Without the prefix, the C function `f` would read as the C++ type `float`.
    if unversioned.starts_with("_Z") || unversioned.starts_with("_R") {
        addr2line::demangle_auto(Cow::Borrowed(unversioned), None).into_owned()
    } else {
        unversioned.to_owned()
    }
}

fn functions(elf: &Elf<'_, '_>) -> Vec<Function> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let code = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
    let named = code.filter_map(|symbol| {
        let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
        let name = String::from_utf8_lossy(symbol.name_bytes().ok()?).into();
        Some(Function { range, name, global: symbol.is_global() })
    });
    let stubs = STUB_SECTIONS.into_iter().filter_map(|name| {
        let section = elf.section_by_name(name)?;
        let range = section.address()..section.address().checked_add(section.size())?;
        Some(Function { range, name: "[plt]".into(), global: false })
    });
    let of_go = go::functions(elf).unwrap_or_default().into_iter();
    let of_go = of_go.map(|(range, name)| Function { range, name: name.into(), global: false });
    named.chain(stubs).chain(of_go).filter(|function| !function.range.is_empty()).collect()
}

fn dwarf(elf: &Elf<'_, '_>) -> Option<Context<Bytes>> {
    elf.section_by_name(".debug_info")?;
    let mut dwarf = sections(elf);
    let supplement = debug_file::supplement(elf);
    if let Some(shared) = supplement.and_then(|file| file.parse(|elf| Some(sections(elf)))) {
        dwarf.set_sup(shared);
    }
    Context::from_dwarf(dwarf).ok()
}

fn sections(elf: &Elf<'_, '_>) -> Dwarf<Bytes> {
    let Ok(dwarf) = Dwarf::load(|id| {
        Ok::<_, Infallible>(match id {
            // These are large, and say nothing of functions or lines.
            SectionId::DebugLoc
            | SectionId::DebugLocLists
            | SectionId::DebugMacinfo
            | SectionId::DebugMacro
            | SectionId::DebugTypes => elf::bytes(&[]),
            _ => elf::section(elf, id.name()),
        })
    });
    dwarf
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_demangled_in_their_own_language() {
        assert_eq!(demangle("_ZN3app6worker17h0123456789abcdefE"), "app::worker");
        assert_eq!(demangle("_RNvCs1234_3app6worker"), "app::worker");
        assert_eq!(demangle("_ZN3app6workerEi"), "app::worker(int)");
        assert_eq!(demangle("memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(demangle("f"), "f");
    }
}
