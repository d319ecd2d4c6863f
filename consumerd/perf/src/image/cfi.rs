//! A program's call frame information: for each instruction, where its caller's registers are.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, Encoding, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

use super::elf::{self, Bytes, ElfFile};

#[derive(Clone, Debug)]
pub struct Expression {
    pub code: gimli::Expression<Bytes>,
    pub encoding: Encoding,
}

/// How to compute a value of the caller's. The CFA is the caller's stack pointer.
#[derive(Clone, Debug)]
pub enum Rule {
    Undefined,
    RegisterPlus(Register, i64),
    CfaPlus(i64),
    AtCfaPlus(i64),
    Value(Expression),
    At(Expression),
}

/// The way from one instruction to its function's caller.
#[derive(Debug)]
pub struct Step {
    pub cfa: Rule,
    /// The registers that have changed.
    pub registers: Vec<(Register, Rule)>,
    pub return_address: Register,
    /// The "caller" was interrupted by a signal, so its address follows no call.
    pub signal: bool,
    /// How many bytes of the function come before the instruction.
    pub offset_in_function: u64,
}

/// One section, with its functions in order of address.
struct Table<S> {
    section: S,
    bases: BaseAddresses,
    functions: Vec<(Range<u64>, usize)>,
}

impl<S: UnwindSection<Bytes>> Table<S> {
    fn new(section: S, bases: BaseAddresses) -> Self {
        let mut functions = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
            {
                functions.push((fde.initial_address()..fde.end_address(), fde.offset()));
            }
        }
        functions.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        Self { section, bases, functions }
    }

    fn function(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        self.functions[..after].last().filter(|(range, _)| range.contains(&address))
    }

    fn step(&self, address: u64) -> Option<Step> {
        let offset = self.function(address)?.1.into();
        let fde = self.section.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        let mut context = Box::new(UnwindContext::new());
        let row =
            fde.unwind_info_for_address(&self.section, &self.bases, &mut context, address).ok()?;
        let expression = |place: &UnwindExpression<usize>| {
            Some(Expression {
                code: place.get(&self.section).ok()?,
                encoding: fde.cie().encoding(),
            })
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Rule::RegisterPlus(*register, *offset)
            }
            CfaRule::Expression(place) => Rule::Value(expression(place)?),
        };
        let mut registers = Vec::new();
        for (register, rule) in row.registers() {
            let rule = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Rule::AtCfaPlus(*offset),
                RegisterRule::ValOffset(offset) => Rule::CfaPlus(*offset),
                RegisterRule::Register(other) => Rule::RegisterPlus(*other, 0),
                RegisterRule::Expression(place) => Rule::At(expression(place)?),
                RegisterRule::ValExpression(place) => Rule::Value(expression(place)?),
                _ => Rule::Undefined,
            };
            registers.push((*register, rule));
        }
        let return_address = fde.cie().return_address_register();
        let (signal, offset_in_function) =
            (fde.is_signal_trampoline(), address - fde.initial_address());
        Some(Step { cfa, registers, return_address, signal, offset_in_function })
    }
}

type Tables = (Table<EhFrame<Bytes>>, Table<DebugFrame<Bytes>>);

pub struct Cfi {
    tables: Option<Tables>,
    steps: HashMap<u64, Option<Arc<Step>>>,
}

impl Cfi {
    pub fn load(file: &ElfFile) -> Self {
        let tables = file.parse(|elf| {
            let address = |name| elf.section_by_name(name).map_or(0, |section| section.address());
            let bases = BaseAddresses::default()
                .set_eh_frame(address(".eh_frame"))
                .set_text(address(".text"))
                .set_got(address(".got"));
            let mut eh_frame = EhFrame::from(elf::section(elf, ".eh_frame"));
            let mut debug_frame = DebugFrame::from(elf::section(elf, ".debug_frame"));
            let word = if elf.is_64() { 8 } else { 4 };
            eh_frame.set_address_size(word);
            debug_frame.set_address_size(word);
            if elf.architecture() == object::Architecture::Aarch64 {
                eh_frame.set_vendor(gimli::Vendor::AArch64);
                debug_frame.set_vendor(gimli::Vendor::AArch64);
            }
            Some((Table::new(eh_frame, bases.clone()), Table::new(debug_frame, bases)))
        });
        Self { tables, steps: HashMap::new() }
    }

    /// The addresses of the function around `address`. Stripping a program leaves them.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let (eh_frame, debug_frame) = self.tables.as_ref()?;
        Some(eh_frame.function(address).or_else(|| debug_frame.function(address))?.0.clone())
    }

    pub fn step(&mut self, address: u64) -> Option<Arc<Step>> {
        let (eh_frame, debug_frame) = self.tables.as_ref()?;
        let find = || eh_frame.step(address).or_else(|| debug_frame.step(address)).map(Arc::new);
        self.steps.entry(address).or_insert_with(find).clone()
    }
}
