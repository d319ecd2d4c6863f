//! The tracer's part in start-up, `fork`, `dlopen`, `dlclose` and exit.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ust_abi::inbox::SPECS_VARIABLE;
use ust_abi::limits;
use ust_abi::ring::Protocol;
use ust_abi::segment::Base;
use ust_abi::spec::State;

use super::checkers::{self, CheckersPaused};
use super::environment::{self, Autoprobe};
use super::loader::{self, is_in_executable};
use super::os::{self, KeepErrno};
use super::process::{self, Forking};
use super::table::{self, Editor};
use super::{arch, flight, nesting, record, request, scratch, thread};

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
static USES_SHM_DIR: AtomicBool = AtomicBool::new(false);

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
        checkers::detect();
        let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
        // A C linker takes from a static library only what is referred to.
        std::hint::black_box((&CONSTRUCTOR, &DESTRUCTOR));
        loader::inspect_modules();
        let traces = environment::traces(!is_in_executable(construct as *const u8));
        let uses_rseq = !AVOIDS_RSEQ.load(Relaxed) && record::detect_rseq();
        let protocol = if uses_rseq { Protocol::Rseq } else { Protocol::Portable };
        // SAFETY: libc forgets the handlers if this code is unloaded.
        let forks =
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
                == 0;
        let shm_dir = os::variable(c"UST_SHM_DIR");
        USES_SHM_DIR.store(shm_dir.is_some(), Relaxed);
        if forks && process::create(shm_dir, protocol) {
            record::prepare();
            table::start(Autoprobe::from_environment(), environment::state_markers());
            process::open(traces);
            record::open_realtime_traces();
        }
    }
    process::base_for_writing().is_some()
}

/// Whether the process is within a command that `ustctl` has launched, and is still being recorded.
pub fn is_recorded_from_launch() -> bool {
    let is_running =
        |base: &Base, slot| base.settings(slot).is_some_and(|it| it.state() == State::Running);
    os::variable(SPECS_VARIABLE).is_some()
        && process::base_for_writing()
            .is_some_and(|base| (0..limits::TRACES).any(|slot| is_running(base, slot)))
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

/// At exit this makes no system call, unless there may be files to remove: the program may have
/// forbidden every call that it does not make itself.
extern "C" fn destruct() {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    if USES_SHM_DIR.load(Relaxed) {
        process::remove_unused_files();
    }
    if loader::is_unloading() {
        // SAFETY: this is the last code of a library that is being unloaded.
        unsafe {
            table::release();
            process::release();
            record::release_counters();
            thread::release();
            nesting::release();
            request::release();
        }
        scratch::release();
        flight::release();
    } else if checkers::is_under_valgrind() {
        // Valgrind can list every block and descriptor that is left. Other threads, and later
        // destructors, may still hit markers, but that needs neither.
        table::close();
        process::exclusively(|segment| segment.close_descriptors());
    }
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
    let _paused = CheckersPaused::begin();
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
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    if let Some((forking, _editor)) = take_locks() {
        forking.finish_in_parent();
    }
}

extern "C" fn in_child() {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    let (forking, _editor) = take_locks().unzip();
    record::forget_lanes();
    Forking::finish_in_child(forking);
    record::open_flight_recorders();
}
