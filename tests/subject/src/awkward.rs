//! Markers where a tracer is least welcome.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CString;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ust::trace_mark;

use crate::ticks;

static ALLOCATOR_HAS_MARKER: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Traced;

#[global_allocator]
static ALLOCATOR: Traced = Traced;

unsafe impl GlobalAlloc for Traced {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        if ALLOCATOR_HAS_MARKER.load(Relaxed) {
            trace_mark!(awkward, alloc, size = layout.size(), layout = ?layout);
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn at_edge(edge: &str) {
    if !unsafe { libc::getenv(c"SUBJECT_EDGES".as_ptr()) }.is_null() {
        trace_mark!(awkward, edge, edge);
    }
}

macro_rules! hooks {
    ($($section:literal $name:ident $body:block)+) => {$(
        #[used]
        #[unsafe(link_section = $section)]
        static $name: extern "C" fn() = {
            extern "C" fn hook() $body
            hook
        };
    )+};
}

hooks! {
    ".init_array.00050" BEFORE_THE_TRACER {
        at_edge("too early");
        unsafe { *libc::__errno_location() = libc::EDOM };
    }
    ".init_array.00099" AFTER_THE_TRACER {
        assert_eq!(unsafe { *libc::__errno_location() }, libc::EDOM, "start-up changed errno");
    }
    ".init_array" CONSTRUCTOR { at_edge("constructor") }
    ".fini_array" DESTRUCTOR { at_edge("destructor") }
}

pub fn edges() {
    struct Local;
    impl Drop for Local {
        fn drop(&mut self) {
            at_edge("thread-local destructor");
        }
    }
    thread_local!(static LOCAL: Local = const { Local });
    extern "C" fn at_exit() {
        at_edge("atexit");
    }
    std::thread::spawn(|| LOCAL.with(|_| at_edge("thread start"))).join().unwrap();
    unsafe { libc::atexit(at_exit) };
}

/// Ticks as thread 0, while a handler on a small stack ticks as thread 1. Gives the handler's count.
pub fn signals(count: u64) -> u64 {
    extern "C" fn handler(_: i32) {
        ticks::tick(1);
        trace_mark!(awkward, handler, text = %format_args!("{:300}", 1));
    }
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    let timer = |us| unsafe {
        let interval = libc::timeval { tv_sec: 0, tv_usec: us };
        libc::setitimer(
            libc::ITIMER_REAL,
            &libc::itimerval { it_interval: interval, it_value: interval },
            std::ptr::null_mut(),
        );
    };
    unsafe {
        // The kernel's frame, and 8 KiB for the handler, above a page that faults.
        let size = libc::getauxval(AT_MINSIGSTKSZ).max(2048) as usize + 8192;
        let guard = libc::mmap(
            std::ptr::null_mut(),
            4096 + size,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        libc::mprotect(guard, 4096, libc::PROT_NONE);
        assert_eq!(
            libc::sigaltstack(
                &libc::stack_t { ss_sp: guard.byte_add(4096), ss_flags: 0, ss_size: size },
                std::ptr::null_mut()
            ),
            0
        );
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (handler as *const () as usize, libc::SA_ONSTACK | libc::SA_RESTART);
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        // So that the cold path runs on that stack too.
        libc::raise(libc::SIGALRM);
    }
    timer(200);
    (0..count).for_each(|_| ticks::tick(0));
    timer(0);
    ticks::count(1)
}

pub fn reenter() {
    struct Nested(bool);
    impl fmt::Display for Nested {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{:200}", "nested")?;
            trace_mark!(awkward, inner, text = %format_args!("{:200}", "inner"));
            if self.0 { std::panic::resume_unwind(Box::new(())) } else { Ok(()) }
        }
    }
    ALLOCATOR_HAS_MARKER.store(true, Relaxed);
    drop(std::hint::black_box(vec![1_u8; 12345]));
    drop(ust::Marker::builder("awkward", "late").build());
    ALLOCATOR_HAS_MARKER.store(false, Relaxed);
    trace_mark!(awkward, outer, text = %Nested(false));
    std::panic::catch_unwind(|| trace_mark!(awkward, outer, text = %Nested(true))).unwrap_err();
}

/// Runs `work`, and then markers of each kind, which must not allocate.
pub fn frugal(work: impl FnOnce()) {
    work();
    let before = ALLOCATIONS.load(Relaxed);
    for n in 0..100_000 {
        let _span =
            ust::trace_span!(awkward, frugal, n, text = "text", shown = %format_args!("{n:200}"));
        ticks::tick(0);
    }
    assert_eq!(ALLOCATIONS.load(Relaxed), before);
}

fn open_and_hit(path: &str, n: u64) -> *mut libc::c_void {
    unsafe {
        let library = libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(u64)>(libc::dlsym(
            library,
            c"plugin_hit".as_ptr(),
        ))(n);
        library
    }
}

pub fn load(path: &str) {
    open_and_hit(path, 0);
}

/// Gives the numbers of descriptors and of mappings afterwards.
pub fn load_and_unload(path: &str, times: u64) -> String {
    (0..times).for_each(|n| assert_eq!(unsafe { libc::dlclose(open_and_hit(path, n)) }, 0));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!maps.contains(path), "the library is still loaded");
    format!("{} {}", std::fs::read_dir("/proc/self/fd").unwrap().count(), maps.lines().count())
}
