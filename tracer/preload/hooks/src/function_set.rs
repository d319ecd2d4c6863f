//! The functions of the process whose names pass a test, for hooks that have only an address.
//!
//! Symbol tables are read when the set is made, and again when an address lies in a library that was
//! loaded since. Any other question takes no lock and makes no system call.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use ust::__private::{Lock, NoInterruptions, clock_ns};

use crate::regions::{self, Region};

/// A process that has had more regions of code, as a JIT compiler may, gets no more tables read.
const MOST_REGIONS: usize = 4096;
/// A thread that is reading tables may have been left behind by a `fork`.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long to do without new tables after a failure, as for want of descriptors.
const PAUSE_NS: u64 = 10_000_000;

/// How often `dlclose` has returned. After that, addresses may mean other functions.
static CLOSINGS: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    type Function = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the next function of this name has this signature, and the caller vouches for the rest.
    let status = unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"dlclose".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Function>>(next).map_or(-1, |next| next(handle))
    };
    CLOSINGS.fetch_add(1, Relaxed);
    status
}

/// A link of a list that only grows, so that it can be read without a lock.
struct Link {
    region: Region,
    functions: Vec<Range<usize>>,
    is_mapped: AtomicBool,
    next: OnceLock<Box<Link>>,
}

type Test = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct FunctionSet {
    import: Option<&'static str>,
    is_member: Test,
    first: OnceLock<Box<Link>>,
    /// [`CLOSINGS`] when the regions were last listed.
    closings: AtomicUsize,
    lock: Lock,
    /// The thread that holds the lock, or 0. What it calls may come back here.
    holder: AtomicUsize,
    /// No tables are read before this time on `CLOCK_MONOTONIC`.
    paused_until: AtomicU64,
}

impl FunctionSet {
    /// `is_member` is given each function's symbol. With `import`, only the files that use that
    /// symbol are searched.
    pub fn new(import: Option<&'static str>, is_member: Test) -> Self {
        let (first, closings, lock, holder, paused_until) = Default::default();
        let set = Self { import, is_member, first, closings, lock, holder, paused_until };
        // Now, since the program may later forbid itself to open files.
        set.update();
        set
    }

    /// Whether `address` lies in one of them. Code that has no symbol is in none.
    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        let is_current = self.closings.load(Relaxed) == CLOSINGS.load(Relaxed);
        let link = self.link_at(address).filter(|_| is_current).or_else(|| {
            self.update();
            self.link_at(address)
        });
        link.is_some_and(|Link { functions, .. }| {
            let after = functions.partition_point(|function| function.start <= address);
            functions[..after].last().is_some_and(|function| function.contains(&address))
        })
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.first.get(), |link| link.next.get()).map(|it| &**it)
    }

    #[inline]
    fn link_at(&self, address: usize) -> Option<&Link> {
        self.links().find(|it| it.region.addresses.contains(&address) && it.is_mapped.load(Relaxed))
    }

    #[cold]
    fn update(&self) {
        // SAFETY: it takes no arguments.
        let thread = unsafe { libc::pthread_self() } as usize;
        let now = clock_ns(libc::CLOCK_MONOTONIC);
        if now < self.paused_until.load(Relaxed) || self.holder.load(Relaxed) == thread {
            return;
        }
        let _no_interruptions = NoInterruptions::new();
        let guard = self.lock.acquire(PATIENCE).filter(|_| self.links().count() < MOST_REGIONS);
        if guard.is_none() {
            return self.paused_until.store(u64::MAX, Relaxed);
        }
        self.holder.store(thread, Relaxed);
        if self.list_regions().is_err() {
            self.paused_until.store(now + PAUSE_NS, Relaxed);
        }
        self.holder.store(0, Relaxed);
    }

    /// For the holder of the lock.
    fn list_regions(&self) -> std::io::Result<()> {
        let (closings, regions) = (CLOSINGS.load(Relaxed), regions::all()?);
        for link in self.links() {
            link.is_mapped.store(regions.contains(&link.region), Relaxed);
        }
        for region in regions {
            if self.links().all(|link| link.region != region) {
                let functions = region.functions(self.import, &self.is_member)?;
                let link =
                    Link { region, functions, is_mapped: true.into(), next: OnceLock::new() };
                let end = self.links().last().map_or(&self.first, |last| &last.next);
                end.get_or_init(|| link.into());
            }
        }
        self.closings.store(closings, Relaxed);
        Ok(())
    }
}
