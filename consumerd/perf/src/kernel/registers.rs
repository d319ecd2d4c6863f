//! The registers that a sample carries, renumbered as DWARF numbers them.

use gimli::Register;

/// How one kind of process uses its registers.
#[derive(Debug)]
pub struct Convention {
    /// Bytes in an address.
    pub word: u8,
    pub sp: Register,
    pub fp: Register,
    /// Where the program counter is kept, a column that no unwind rule reads as anything else.
    pub pc: Register,
    /// The bits of a saved return address that are not a signature.
    pub address_mask: u64,
    /// The DWARF number of each register that the kernel dumps, in the kernel's order.
    dumped: &'static [u16],
}

#[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
mod arch {
    use super::{Convention, Register};

    /// AX, BX, CX, DX, SI, DI, BP, SP and IP; then R8 to R15, which a 32-bit kernel lacks.
    pub const MASK: u64 = if cfg!(target_arch = "x86_64") { 0xFF_01FF } else { 0x1FF };
    pub const NARROW: Option<&Convention> = Some(&Convention {
        word: 4,
        sp: Register(4),
        fp: Register(5),
        pc: Register(8),
        address_mask: u32::MAX as u64,
        dumped: &[0, 3, 1, 2, 6, 7, 5, 4, 8],
    });
    pub const WIDE: Option<&Convention> = Some(&Convention {
        word: 8,
        sp: Register(7),
        fp: Register(6),
        pc: Register(16),
        address_mask: u64::MAX,
        dumped: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15],
    });
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::{Convention, Register};

    /// X19 to X30, which outlive a call; SP and PC.
    pub const MASK: u64 = 0x1_FFF8_0000;
    pub const NARROW: Option<&Convention> = None;
    pub const WIDE: Option<&Convention> = Some(&Convention {
        word: 8,
        sp: Register(31),
        fp: Register(29),
        pc: Register(32),
        address_mask: (1 << 48) - 1,
        dumped: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32],
    });
}

/// The registers that samples are asked for.
pub const MASK: u64 = arch::MASK;

/// The values of the registers that are known.
#[derive(Clone, Debug)]
pub struct Registers {
    pub convention: &'static Convention,
    values: [Option<u64>; 33],
}

impl Registers {
    /// `None` for a kind of process that we cannot unwind.
    pub fn new(wide: bool, dump: impl Iterator<Item = u64>) -> Option<Self> {
        let convention = if wide { arch::WIDE } else { arch::NARROW }?;
        let mut registers = Self { convention, values: [None; 33] };
        for (&number, value) in convention.dumped.iter().zip(dump) {
            let value = if wide { value } else { value & u64::from(u32::MAX) };
            registers.set(Register(number), Some(value));
        }
        Some(registers)
    }

    /// Of a thread that is blocked, for which `/proc` shows no others.
    pub fn of_blocked(wide: bool, pc: u64, sp: u64) -> Option<Self> {
        let mut registers = Self::new(wide, std::iter::empty())?;
        registers.set(registers.convention.pc, Some(pc));
        registers.set(registers.convention.sp, Some(sp));
        Some(registers)
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.values.get(usize::from(register.0))?
    }

    /// Vector registers, which locate no frame, are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }
}
