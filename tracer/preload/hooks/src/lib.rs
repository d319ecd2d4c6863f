//! What the preloaded libraries of `--malloc` and `--functions` share.

mod function_set;
mod regions;

pub use self::function_set::FunctionSet;
#[doc(hidden)]
pub use ust::__private::avoid_rseq;

/// Gives a library the constructors that it needs: one that keeps it on the portable way of writing,
/// since a program's `vfork` children run its hooks too, and then `$start`. Both come before the
/// tracer's, so that what `$start` allocates is not recorded.
#[macro_export]
macro_rules! constructor {
    ($start:path) => {
        #[used]
        #[unsafe(link_section = ".init_array.00095")]
        static BEFORE_THE_TRACER: extern "C" fn() = {
            extern "C" fn run() {
                $crate::avoid_rseq();
                $start();
            }
            run
        };
    };
}

/// Where the code that called a hook stood.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Caller {
    pub return_address: usize,
    pub stack_pointer: usize,
    /// It is a frame pointer only in a function that keeps one.
    pub frame_pointer: usize,
}

/// Exports the function `$name`, which has at most three arguments of a word each. It calls
/// `$target`, a C function, with three such words and a `&Caller`. Rust has no other way to learn
/// a return address.
#[macro_export]
macro_rules! export_with_caller {
    ($name:ident => $target:path) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rax, rsp",
                "push rbp",
                ".cfi_adjust_cfa_offset 8",
                "push rax",
                ".cfi_adjust_cfa_offset 8",
                "push qword ptr [rax]",
                ".cfi_adjust_cfa_offset 8",
                "mov rcx, rsp",
                "call {target}",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            );
            #[cfg(target_arch = "x86")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "mov eax, esp",
                "push ebp",
                "push eax",
                "push dword ptr [eax]",
                "push esp",
                "push dword ptr [eax + 12]",
                "push dword ptr [eax + 8]",
                "push dword ptr [eax + 4]",
                ".cfi_adjust_cfa_offset 28",
                "call {target}",
                "add esp, 28",
                ".cfi_adjust_cfa_offset -28",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            );
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                "mov x9, sp",
                "stp x30, x9, [sp, #-32]!",
                ".cfi_adjust_cfa_offset 32",
                ".cfi_offset x30, -32",
                "str x29, [sp, #16]",
                "mov x3, sp",
                "bl {target}",
                "ldr x30, [sp], #32",
                ".cfi_adjust_cfa_offset -32",
                ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                target = sym $target,
            );
        }
    };
}
