//! Keeps the program's own checkers, Valgrind and the sanitizers, from reporting the tracer.
//!
//! Race detectors do not understand the tracer's locks and atomics. MemorySanitizer does not see
//! `libust` initialize memory, and yet checks what it passes to libc. Three rules keep them quiet:
//!
//! 1. Start-up, unloading and all that holds a lock run under a [`CheckersPaused`].
//! 2. Whatever the tracer maps, or has the kernel wipe at `fork`, goes through [`ignore_races_in`].
//! 3. Any other static that a hit reads is changed only by `swap` and its like, which Valgrind's
//!    race detectors take for reads.
//!
//! Memcheck and AddressSanitizer are told nothing, and check the tracer like any other code.

use std::arch::asm;
use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A function of a sanitizer's runtime, or `None` if the process has none by that name. Stable Rust
/// has no weak references, and a `dlsym` that fails allocates and sets the program's `dlerror`.
macro_rules! weak_function {
    ($name:literal as $type:ty) => {{
        let address: usize;
        // SAFETY: it loads a word that the linker or the loader has set to the function, or to 0.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                concat!(".weak ", $name),
                concat!("mov {0}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "x86")]
            asm!(
                concat!(".weak ", $name),
                "call 2f",
                "2: popl {0}",
                "3: addl $_GLOBAL_OFFSET_TABLE_ + (3b - 2b), {0}",
                concat!("movl ", $name, "@GOT({0}), {0}"),
                out(reg) address,
                options(att_syntax, pure, nomem),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            std::mem::transmute::<usize, Option<$type>>(address)
        }
    }};
}

/// The codes of `<valgrind/valgrind.h>`, `helgrind.h` and `drd.h`, which never change.
#[derive(Clone, Copy)]
enum Request {
    RunningOnValgrind = 0x1001,
    ChangeErrorDisablement = 0x1801,
    HappensBefore = 0x4847_0121,
    HappensAfter = 0x4847_0122,
    HelgrindUntrackRange = 0x4847_0127,
    HelgrindCountAddressable = 0x4847_012E,
    DrdThreadId = 0x4452_0001,
    DrdSuppressRange = 0x4452_0002,
}

/// Makes a client request: instructions that Valgrind recognizes, and that do nothing on a real
/// processor. The answer is 0 unless a tool knows the request.
fn ask_valgrind(request: Request, [first, second, third]: [usize; 3]) -> usize {
    let (words, mut answer) = ([request as usize, first, second, third, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and no request here writes to memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "x86")]
        asm!(
            "rol edi, 3", "rol edi, 13", "rol edi, 29", "rol edi, 19", "xchg ebx, ebx",
            in("eax") words.as_ptr(), inout("edx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}

pub fn is_under_valgrind() -> bool {
    ask_valgrind(Request::RunningOnValgrind, [0; 3]) != 0
}

// The checkers that a `CheckersPaused` pauses. No two of them can run in one process.
const NONE: u8 = 0;
const HELGRIND_OR_DRD: u8 = 1;
const MEMORY_SANITIZER: u8 = 2;
const THREAD_SANITIZER: u8 = 3;

/// Set once, before anything else of the tracer runs.
static CHECKER: AtomicU8 = AtomicU8::new(NONE);

pub fn detect() {
    let one_byte = [CHECKER.as_ptr().addr(), 0, 1];
    let checker = if weak_function!("__msan_init" as unsafe extern "C" fn()).is_some() {
        MEMORY_SANITIZER
    } else if weak_function!("__tsan_init" as unsafe extern "C" fn()).is_some() {
        THREAD_SANITIZER
    } else if ask_valgrind(Request::DrdThreadId, [0; 3]) != 0
        || ask_valgrind(Request::HelgrindCountAddressable, one_byte) != 0
    {
        HELGRIND_OR_DRD
    } else {
        NONE
    };
    CHECKER.swap(checker, Relaxed);
}

/// While it lives, race detectors and MemorySanitizer's checks of libc calls pass over this thread.
/// It may be nested, and costs one load in a program that has no checker.
pub struct CheckersPaused {
    checker: u8,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl CheckersPaused {
    #[inline(always)]
    pub fn begin() -> Self {
        let checker = CHECKER.load(Relaxed);
        if checker != NONE {
            pause(checker);
        }
        Self { checker, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for CheckersPaused {
    #[inline(always)]
    fn drop(&mut self) {
        if self.checker != NONE {
            resume(self.checker);
        }
    }
}

type Switch = unsafe extern "C" fn();
type Annotation = unsafe extern "C" fn(file: *const c_char, line: c_int);

#[cold]
fn pause(checker: u8) {
    if checker == HELGRIND_OR_DRD {
        ask_valgrind(Request::ChangeErrorDisablement, [1, 0, 0]);
    } else if checker == MEMORY_SANITIZER {
        switch(weak_function!("__msan_scoped_disable_interceptor_checks" as Switch));
    } else {
        // Despite its name, it covers reads too.
        annotate(weak_function!("AnnotateIgnoreWritesBegin" as Annotation));
    }
}

#[cold]
fn resume(checker: u8) {
    if checker == HELGRIND_OR_DRD {
        ask_valgrind(Request::ChangeErrorDisablement, [-1_isize as usize, 0, 0]);
    } else if checker == MEMORY_SANITIZER {
        switch(weak_function!("__msan_scoped_enable_interceptor_checks" as Switch));
    } else {
        annotate(weak_function!("AnnotateIgnoreWritesEnd" as Annotation));
    }
}

fn switch(function: Option<Switch>) {
    if let Some(function) = function {
        // SAFETY: it only changes a counter of this thread.
        unsafe { function() };
    }
}

fn annotate(function: Option<Annotation>) {
    if let Some(function) = function {
        // SAFETY: it only changes a counter of this thread, and the file is a C string.
        unsafe { function(c"ust".as_ptr(), 0) };
    }
}

/// Tells Helgrind and DRD that threads share this memory without locks, on purpose.
pub fn ignore_races_in(start: *const u8, len: usize) {
    if CHECKER.load(Relaxed) == HELGRIND_OR_DRD {
        ask_valgrind(Request::HelgrindUntrackRange, [start.addr(), len, 0]);
        ask_valgrind(Request::DrdSuppressRange, [start.addr(), len, 0]);
    }
}

/// Tells Helgrind and DRD that each call with this object comes after the earlier ones, as if it
/// took a mutex. That may hide a race of the program's, so it is a last resort.
#[inline]
pub fn declare_order<T>(object: &T) {
    if CHECKER.load(Relaxed) == HELGRIND_OR_DRD {
        let address = std::ptr::from_ref(object).addr();
        ask_valgrind(Request::HappensAfter, [address, 0, 0]);
        ask_valgrind(Request::HappensBefore, [address, 0, 0]);
    }
}

type OnAllocate = extern "C" fn(block: *mut c_void, size: usize);
type OnFree = extern "C" fn(block: *mut c_void);

/// If a sanitizer has replaced the program's allocator, has it call these for every block, and
/// says so.
pub fn watch_sanitizer_heap(on_allocate: OnAllocate, on_free: OnFree) -> bool {
    type Install = unsafe extern "C" fn(OnAllocate, OnFree) -> c_int;
    // UndefinedBehaviorSanitizer takes hooks too, but has no allocator that would call them.
    let has_allocator = weak_function!("__sanitizer_get_allocated_size" as Switch).is_some();
    let install = weak_function!("__sanitizer_install_malloc_and_free_hooks" as Install);
    // SAFETY: the hooks have the signatures that the sanitizer calls.
    has_allocator && install.is_some_and(|install| unsafe { install(on_allocate, on_free) } != 0)
}
