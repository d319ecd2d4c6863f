//! Recovers a thread's call stack from a sample.
//!
//! Within the copy of the stack, each frame is undone by its call frame information, or by its
//! frame pointer if it has none. Past the copy, the chain of frame pointers that the kernel
//! followed takes over, if it leads through the frame where we stopped.

mod frame_pointer;

use std::sync::Arc;

use gimli::{EvaluationResult, Value};

use crate::image::{Expression, Rule, Step};
use crate::kernel::record::Sample;
use crate::kernel::registers::Registers;

const MAX_FRAMES: usize = 512;
const MAX_OPERATIONS: u32 = 100;

/// The code of the sampled process.
pub trait Code {
    fn contains(&self, address: u64) -> bool;
    fn step(&self, address: u64) -> Option<Arc<Step>>;
    fn read(&self, address: u64, code: &mut [u8]) -> Option<()>;
}

/// Adds the user's frames to `stack`, innermost first. A caller's address is that of the last byte
/// of its call, since the instruction after it may belong to another line or function.
pub fn unwind(sample: &Sample<'_>, code: &impl Code, stack: &mut Vec<u64>) {
    let chain = || sample.user_chain.iter();
    let follow = |skipped: usize, stack: &mut Vec<u64>| {
        let calls = chain().skip(1 + skipped).map(|address| address.wrapping_sub(1));
        stack.extend(calls.take_while(|&call| code.contains(call)));
    };
    let Some(leaf) = sample.registers.as_ref().and_then(|leaf| Frame::leaf(leaf, sample.stack))
    else {
        stack.extend(chain().next());
        return follow(0, stack);
    };
    let convention = leaf.registers.convention;
    let mut frame = leaf.clone();
    stack.push(frame.address);
    while stack.len() < MAX_FRAMES {
        let step = code.step(frame.address);
        if let Some(step) = &step
            && matches!(step.cfa, Rule::RegisterPlus(base, _) if base == convention.fp)
            && frame.registers.get(convention.fp).is_none()
        {
            let (sp, read) = (frame.registers.get(convention.sp), |at| frame.read(at));
            let fp = sp.and_then(|sp| frame_pointer::find(frame.address, step, sp, read, code));
            frame.registers.set(convention.fp, fp.filter(|_| convention.word == 8));
        }
        let caller = match &step {
            Some(step) => frame.undo(step),
            None => frame.follow_pointer(),
        };
        match caller {
            Some(caller) if code.contains(caller.address) => frame = caller,
            Some(_) => return,
            None => {
                let keeps_pointer = step.is_none_or(
                    |step| matches!(step.cfa, Rule::RegisterPlus(base, _) if base == convention.fp),
                );
                if (keeps_pointer || sample.stack.is_empty())
                    && let Some(links) = leaf.links_to(&frame)
                {
                    follow(links, stack);
                }
                return;
            }
        }
        stack.push(frame.address);
    }
}

#[derive(Clone)]
struct Frame<'a> {
    address: u64,
    registers: Registers,
    /// The copy of the stack, and the address of its first byte.
    copy: &'a [u8],
    base: u64,
}

impl<'a> Frame<'a> {
    fn leaf(registers: &Registers, copy: &'a [u8]) -> Option<Self> {
        let (pc, sp) = (registers.convention.pc, registers.convention.sp);
        Some(Self {
            address: registers.get(pc)?,
            registers: registers.clone(),
            copy,
            base: registers.get(sp)?,
        })
    }

    fn read(&self, address: u64) -> Option<u64> {
        let bytes = self.copy.get(usize::try_from(address.checked_sub(self.base)?).ok()?..)?;
        match self.registers.convention.word {
            4 => Some(u32::from_ne_bytes(*bytes.first_chunk()?).into()),
            _ => Some(u64::from_ne_bytes(*bytes.first_chunk()?)),
        }
    }

    fn undo(&self, step: &Step) -> Option<Self> {
        let cfa = self.compute(&step.cfa, None)?;
        let mut registers = self.registers.clone();
        registers.set(registers.convention.sp, Some(cfa));
        for (register, rule) in &step.registers {
            // An epilogue pops registers, and compilers leave their rules pointing below the stack.
            let popped =
                matches!(*rule, Rule::AtCfaPlus(by) if cfa.wrapping_add_signed(by) < self.base);
            if !popped {
                registers.set(*register, self.compute(rule, Some(cfa)));
            }
        }
        self.caller(registers.get(step.return_address)?, registers, step.signal)
    }

    /// A frame pointer points at the caller's, which the return address follows.
    fn follow_pointer(&self) -> Option<Self> {
        let convention = self.registers.convention;
        let (fp, word) = (self.registers.get(convention.fp)?, u64::from(convention.word));
        let mut registers = self.registers.clone();
        registers.set(convention.fp, Some(self.read(fp)?));
        registers.set(convention.sp, Some(fp + 2 * word));
        self.caller(self.read(fp + word)?, registers, false)
    }

    fn caller(&self, resume_at: u64, mut registers: Registers, interrupted: bool) -> Option<Self> {
        let convention = registers.convention;
        let pc = resume_at & convention.address_mask;
        let progress = |registers: &Registers, pc| (registers.get(convention.sp), pc);
        let (before, after) = (
            progress(&self.registers, self.registers.get(convention.pc)),
            progress(&registers, Some(pc)),
        );
        // Only a signal handler's stack can lie above its caller's.
        if after == before || (after.0 < before.0 && !interrupted) {
            return None;
        }
        registers.set(convention.pc, Some(pc));
        Some(Self { address: pc.checked_sub((!interrupted).into())?, registers, ..*self })
    }

    /// How many frame pointers lead from this frame's to that of `outer`.
    fn links_to(&self, outer: &Self) -> Option<usize> {
        let fp = self.registers.convention.fp;
        let target = outer.registers.get(fp)?;
        let chain = std::iter::successors(self.registers.get(fp), |&link| self.read(link));
        chain.take(MAX_FRAMES).position(|link| link == target)
    }

    fn compute(&self, rule: &Rule, cfa: Option<u64>) -> Option<u64> {
        match rule {
            Rule::Undefined => None,
            Rule::RegisterPlus(register, by) => {
                self.registers.get(*register)?.checked_add_signed(*by)
            }
            Rule::CfaPlus(by) => cfa?.checked_add_signed(*by),
            Rule::AtCfaPlus(by) => self.read(cfa?.checked_add_signed(*by)?),
            Rule::Value(expression) => self.evaluate(expression, cfa),
            Rule::At(expression) => self.read(self.evaluate(expression, cfa)?),
        }
    }

    /// Signal frames, linker stubs and functions that realign the stack need this.
    fn evaluate(&self, expression: &Expression, cfa: Option<u64>) -> Option<u64> {
        let mut evaluation = expression.code.clone().evaluation(expression.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => {
                    return evaluation.value_result()?.to_u64(u64::MAX).ok();
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.registers.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address)?))
                }
                _ => return None,
            };
        }
    }
}
