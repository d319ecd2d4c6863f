//! Finds the frame pointer of a blocked thread on x86-64.
//!
//! `/proc` gives only the stack pointer and the program counter. A function that keeps a frame
//! pointer is unwound by it, and if none of its callees has saved that register, it has to be
//! searched for. It points at the word below the function's return address.

use super::Code;
use crate::image::{Rule, Step};

/// How much of a function's start is searched for the size of its frame.
const PROLOGUE_BYTES: usize = 40;
const ALIGNMENT: u64 = 16;

/// For the function that has `address` and `step`. `read` gives a word of the stack.
pub fn find(
    address: u64,
    step: &Step,
    sp: u64,
    read: impl Fn(u64) -> Option<u64>,
    code: &impl Code,
) -> Option<u64> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
        return None;
    }
    let mut prologue = [0; PROLOGUE_BYTES];
    let prologue = &mut prologue[..PROLOGUE_BYTES.min(step.offset_in_function as usize)];
    code.read(address - step.offset_in_function, prologue)?;
    // The search starts above the local variables, which may hold stale return addresses.
    let mut fp = (sp + saved_bytes(step) + local_bytes(prologue)).next_multiple_of(ALIGNMENT);
    while !follows_call(read(fp + 8)?, code) {
        fp += ALIGNMENT;
    }
    Some(fp)
}

/// Of the registers that the function has pushed after its frame pointer.
fn saved_bytes(step: &Step) -> u64 {
    let below_cfa = |(_, rule): &(_, Rule)| match *rule {
        Rule::AtCfaPlus(offset @ ..0) => offset.unsigned_abs(),
        _ => 0,
    };
    // The return address and the caller's frame pointer come first.
    step.registers.iter().map(below_cfa).max().unwrap_or(0).saturating_sub(16).min(256)
}

fn local_bytes(prologue: &[u8]) -> u64 {
    let subtracted = |at| match prologue[at..] {
        // sub rsp, imm8
        [0x48, 0x83, 0xEC, size @ ..0x80, ..] => Some(size.into()),
        // add rsp, -128
        [0x48, 0x83, 0xC4, 0x80, ..] => Some(128),
        // sub rsp, imm32
        [0x48, 0x81, 0xEC, a, b, c, 0, ..] => Some(u32::from_le_bytes([a, b, c, 0]).into()),
        _ => None,
    };
    (0..prologue.len()).find_map(subtracted).unwrap_or(0)
}

fn follows_call(address: u64, code: &impl Code) -> bool {
    let mut before = [0; 7];
    if address.checked_sub(7).and_then(|start| code.read(start, &mut before)).is_none() {
        return false;
    }
    // An indirect call is `FF /2`, and its operand gives it one of these lengths.
    let is_indirect = |len: usize| before[7 - len] == 0xFF && before[8 - len] >> 3 & 7 == 2;
    before[2] == 0xE8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}
