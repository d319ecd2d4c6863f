//! Reads LTTng's tracepoints from an executable or library, which is not run.

use std::collections::BTreeMap;
use std::path::Path;

use object::read::ReadRef;
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget,
    SectionKind,
};
use ust_abi::catalog::Site;
use ust_abi::lttng::{self, Memory, Provider};

/// Has a pointer to each tracepoint that the file defines. Its provider may be in another file.
const TRACEPOINTS: &str = "lttng_ust_tracepoints_ptrs";
/// A file with a provider imports this.
const REGISTER: &str = "lttng_ust_probe_register";

/// A file's data as if it were loaded at address 0.
struct Loaded {
    pointer_bytes: u64,
    /// By address, with whether it may hold pointers.
    sections: BTreeMap<u64, (Vec<u8>, bool)>,
}

impl Loaded {
    fn new<'a, R: ReadRef<'a>>(elf: &object::File<'a, R>) -> Self {
        let sections = elf.sections().filter_map(|section| {
            let is_data = matches!(
                section.kind(),
                SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
            );
            let data = Some(&section).filter(|it| is_data && it.address() != 0)?.data().ok()?;
            Some((
                section.address(),
                (data.to_vec(), section.kind() != SectionKind::ReadOnlyString),
            ))
        });
        let mut loaded =
            Self { pointer_bytes: if elf.is_64() { 8 } else { 4 }, sections: sections.collect() };
        for (address, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            let base = match relocation.target() {
                RelocationTarget::Symbol(index) => elf
                    .dynamic_symbol_table()
                    .and_then(|it| it.symbol_by_index(index).ok())
                    .map(|it| it.address()),
                _ => Some(0),
            };
            let addend = if relocation.has_implicit_addend() {
                loaded.pointer(address)
            } else {
                Some(relocation.addend() as u64)
            };
            base.zip(addend)
                .and_then(|(base, addend)| loaded.store(address, base.wrapping_add(addend)));
        }
        loaded
    }

    fn rest(&self, address: u64) -> Option<&[u8]> {
        let (start, (bytes, _)) = self.sections.range(..=address).next_back()?;
        bytes.get(usize::try_from(address - start).ok()?..)
    }

    fn pointer(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        word[..self.pointer_bytes as usize]
            .copy_from_slice(self.bytes(address, self.pointer_bytes as usize)?);
        Some(u64::from_le_bytes(word))
    }

    fn store(&mut self, address: u64, pointer: u64) -> Option<()> {
        let (start, (bytes, _)) = self.sections.range_mut(..=address).next_back()?;
        let place = bytes
            .get_mut(usize::try_from(address - start).ok()?..)?
            .get_mut(..self.pointer_bytes as usize)?;
        place.copy_from_slice(&pointer.to_le_bytes()[..place.len()]);
        Some(())
    }

    fn words(&self, start: u64, len: u64) -> impl Iterator<Item = u64> + use<> {
        (start..start.saturating_add(len)).step_by(self.pointer_bytes as usize)
    }

    /// A provider has no symbol in a stripped file. It is known by its events, which point back to it.
    fn events(&self) -> impl Iterator<Item = lttng::Event> {
        let sections = self.sections.iter().filter(|(_, (_, has_pointers))| *has_pointers);
        let addresses =
            sections.flat_map(|(&start, (bytes, _))| self.words(start, bytes.len() as u64));
        let providers = addresses.filter_map(|address| Provider::read(self, address));
        providers.filter(|it| it.check_version().is_ok()).filter_map(|it| it.events(self)).flatten()
    }
}

impl Memory for Loaded {
    fn pointer_bytes(&self) -> u64 {
        self.pointer_bytes
    }

    fn bytes(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.rest(address)?.get(..len)
    }

    fn text(&self, address: u64) -> Option<&[u8]> {
        // Longer than any name or signature. Most addresses that are tried are of no text at all.
        const LONGEST: usize = 4096;
        let rest = self.rest(address)?;
        rest.iter().take(LONGEST).position(|&byte| byte == 0).map(|len| &rest[..len])
    }
}

fn uses_lttng<'a, R: ReadRef<'a>>(elf: &object::File<'a, R>) -> bool {
    elf.section_by_name(TRACEPOINTS).is_some_and(|it| it.size() > 0)
        || elf.dynamic_symbols().any(|it| it.name() == Ok(REGISTER))
}

pub fn has_tracepoints(path: &Path) -> bool {
    let is_user =
        |file| object::File::parse(&ReadCache::new(file)).is_ok_and(|elf| uses_lttng(&elf));
    ust_ctf::open_regular(path).is_ok_and(is_user)
}

/// A tracepoint whose provider is in another file has no fields here.
pub fn sites<'a, R: ReadRef<'a>>(elf: &object::File<'a, R>) -> Vec<Site> {
    if !uses_lttng(elf) {
        return Vec::new();
    }
    let loaded = Loaded::new(elf);
    let mut sites =
        BTreeMap::from_iter(loaded.events().map(|event| (event.site.name.clone(), event.site)));
    let pointers = elf
        .section_by_name(TRACEPOINTS)
        .into_iter()
        .flat_map(|it| loaded.words(it.address(), it.size()));
    for name in pointers
        .map_while(|at| loaded.pointer(at))
        .filter_map(|it| lttng::tracepoint_name(&loaded, it))
    {
        sites.entry(name.clone()).or_insert(Site { name, is_untyped: true, ..Site::default() });
    }
    sites.into_values().collect()
}
