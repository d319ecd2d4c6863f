//! The tracer's part in start-up, `fork`, `dlopen`, `dlclose` and exit.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ust_abi::ring::Protocol;

use super::environment::{self, Autoprobe};
use super::os::{self, KeepErrno};
use super::process::{self, Forking};
use super::table::{self, Editor};
use super::{arch, nesting, record, scratch, thread};

// Before the program's own constructors, and after its destructors, so that their markers count.
#[used]
#[unsafe(link_section = ".init_array.00097")]
static CONSTRUCTOR: extern "C" fn() = construct;
#[used]
#[unsafe(link_section = ".fini_array.00097")]
static DESTRUCTOR: extern "C" fn() = destruct;

extern "C" fn construct() {
    start();
}

static AVOIDS_RSEQ: AtomicBool = AtomicBool::new(false);

/// For a copy of the tracer whose markers may run in a `vfork` child, where the kernel restarts no
/// sequence. It must come before the tracer's constructor.
pub fn avoid_rseq() {
    AVOIDS_RSEQ.store(true, Relaxed);
}

/// Makes the segment, the first time, and says whether there is one.
pub fn start() -> bool {
    // The first call is from a constructor, and the loader runs those one at a time.
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.swap(true, Relaxed) && !os::switch(c"UST_DISABLE") {
        let _errno = KeepErrno::new();
        // A C linker takes from a static library only what is referred to.
        std::hint::black_box((&CONSTRUCTOR, &DESTRUCTOR));
        find_executable();
        let traces = environment::traces(!is_in_executable(construct as *const u8));
        let uses_rseq = !AVOIDS_RSEQ.load(Relaxed) && record::detect_rseq();
        let protocol = if uses_rseq { Protocol::Rseq } else { Protocol::Portable };
        // SAFETY: libc forgets the handlers if this code is unloaded.
        let forks =
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
                == 0;
        if forks && process::create(os::variable(c"UST_SHM_DIR"), protocol) {
            record::prepare();
            table::start(Autoprobe::from_environment());
            process::open(traces);
        }
    }
    process::base_for_writing().is_some()
}

/// Adds the sites of an executable or library. Each call is matched by [`unregister_module`].
///
/// # Safety
/// The pointers are the bounds of its `ust_sites` section.
pub unsafe fn register_module(section: *const u8, end: *const u8) {
    let _errno = KeepErrno::new();
    if !section.is_null() && start() {
        // SAFETY: as the caller vouches.
        unsafe {
            table::add_module(std::slice::from_raw_parts(section, end.addr() - section.addr()))
        };
    }
}

/// Hides a library's sites. They stay able to record, since this also runs at exit.
pub fn unregister_module(section: *const u8) {
    let _errno = KeepErrno::new();
    if !is_in_executable(section) {
        table::remove_module(section.addr());
    }
}

extern "C" fn destruct() {
    let _errno = KeepErrno::new();
    process::tidy_at_exit();
    // At exit other threads, and later destructors, may still hit markers.
    if EXECUTABLE[1].load(Relaxed) != 0
        && !is_in_executable(construct as *const u8)
        && is_in_dlclose()
    {
        // SAFETY: this is the last code of a library that is being unloaded.
        unsafe {
            table::release();
            process::release();
            record::release_counters();
            thread::release();
            nesting::release();
        }
        scratch::release();
    }
}

/// The executable's addresses. They are looked up once, at start-up: a forked child may find the
/// loader's lock held for good.
static EXECUTABLE: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];

fn is_in_executable(address: *const u8) -> bool {
    (EXECUTABLE[0].load(Relaxed)..EXECUTABLE[1].load(Relaxed)).contains(&address.addr())
}

fn find_executable() {
    /// The executable comes first, so this always stops the walk.
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: libc gives a valid description, with that many headers.
        let (base, headers) = unsafe {
            let info = &*info;
            (
                info.dlpi_addr as usize,
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        // They are in the order of their addresses.
        let mut loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        if let Some((lowest, highest)) = loaded.clone().next().zip(loaded.next_back()) {
            EXECUTABLE[0].store(base.wrapping_add(lowest.p_vaddr as usize), Relaxed);
            EXECUTABLE[1]
                .store(base.wrapping_add((highest.p_vaddr + highest.p_memsz) as usize), Relaxed);
        }
        1
    }
    // SAFETY: the callback has the signature that libc calls, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(first), std::ptr::null_mut()) };
}

/// libc does not tell a destructor why it runs, but the stack does. If that cannot be read, the
/// answer is no, and a little memory stays mapped.
fn is_in_dlclose() -> bool {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 5;
    type Visit = extern "C" fn(frame: *mut c_void, found: &mut bool) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, found: &mut bool) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, found: &mut bool) -> c_int {
        // SAFETY: the unwinder gives a valid frame.
        let function = unsafe { _Unwind_GetRegionStart(frame) };
        *found = function == libc::dlclose as *const () as usize;
        if *found || function == libc::exit as *const () as usize { STOP } else { CONTINUE }
    }
    let mut found = false;
    // SAFETY: the callback has the signature that the unwinder calls.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found
}

/// The locks, from one `fork` handler to the next. Two threads may fork at once.
struct AcrossFork {
    /// The thread that holds the locks, and so may touch `locks`.
    holder: AtomicUsize,
    locks: UnsafeCell<Option<(Forking, Option<Editor>)>>,
}

// SAFETY: only the holder of a `Forking` touches `locks`, and that is exclusive.
unsafe impl Sync for AcrossFork {}

static ACROSS_FORK: AcrossFork =
    AcrossFork { holder: AtomicUsize::new(0), locks: UnsafeCell::new(None) };

extern "C" fn before_fork() {
    let editor = Editor::for_fork();
    if let Some(forking) = Forking::begin() {
        ACROSS_FORK.holder.store(arch::thread_pointer(), Relaxed);
        // SAFETY: this thread holds a `Forking`.
        unsafe { *ACROSS_FORK.locks.get() = Some((forking, editor)) };
    }
}

fn take_locks() -> Option<(Forking, Option<Editor>)> {
    ACROSS_FORK.holder.compare_exchange(arch::thread_pointer(), 0, Relaxed, Relaxed).ok()?;
    // SAFETY: this thread put its `Forking` there.
    unsafe { (*ACROSS_FORK.locks.get()).take() }
}

extern "C" fn in_parent() {
    let _errno = KeepErrno::new();
    take_locks();
}

extern "C" fn in_child() {
    let _errno = KeepErrno::new();
    let (forking, _editor) = take_locks().unzip();
    record::forget_lanes();
    Forking::finish_in_child(forking);
}
