//! What the dynamic loader has done, and is doing, with this copy of the tracer.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::os;

/// The executable's addresses.
static EXECUTABLE: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];
/// This copy is in a library that `dlclose` may unmap, and [`is_unloading`] can tell when it does.
static WATCHES_FOR_DLCLOSE: AtomicBool = AtomicBool::new(false);
static TELLS_EXIT: AtomicBool = AtomicBool::new(false);

/// Looks at the loaded modules once, at start-up: a forked child may find the loader's lock held
/// for good.
pub fn inspect_modules() {
    /// The executable comes first. The walk ends at the module that holds this code.
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: libc gives a valid description.
        let module = Module(unsafe { &*info });
        let (addresses, is_executable) = (module.addresses(), EXECUTABLE[1].load(Relaxed) == 0);
        if is_executable {
            EXECUTABLE[0].store(addresses.start, Relaxed);
            EXECUTABLE[1].store(addresses.end, Relaxed);
        }
        let is_ours = addresses.contains(&(inspect_modules as *const u8).addr());
        WATCHES_FOR_DLCLOSE.store(is_ours && !is_executable && !module.is_nodelete(), Relaxed);
        is_ours.into()
    }
    // SAFETY: the callback has the signature that libc calls, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };

    if WATCHES_FOR_DLCLOSE.load(Relaxed) {
        WATCHES_FOR_DLCLOSE.store(start_unwinder(), Relaxed);
    }
}

pub fn is_in_executable(address: *const u8) -> bool {
    (EXECUTABLE[0].load(Relaxed)..EXECUTABLE[1].load(Relaxed)).contains(&address.addr())
}

/// An executable or library, as `dl_iterate_phdr` describes it.
struct Module<'a>(&'a libc::dl_phdr_info);

impl Module<'_> {
    /// In the order of their addresses.
    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the description leads to that many headers.
        let headers =
            unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = (self.0.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_memsz as usize)
        })
    }

    fn addresses(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD);
        loaded.reduce(|lowest, higher| lowest.start..higher.end).unwrap_or_default()
    }

    /// Whether it was linked with `-z nodelete`, as `libust.so` is.
    fn is_nodelete(&self) -> bool {
        const DT_FLAGS_1: usize = 0x6FFF_FFFB;
        const DF_1_NODELETE: usize = 8;
        self.segments(libc::PT_DYNAMIC).any(|dynamic| {
            // SAFETY: the dynamic section is mapped, and is an array of tags with their values.
            let entries: &[[usize; 2]] = unsafe {
                let start = std::ptr::with_exposed_provenance(dynamic.start);
                std::slice::from_raw_parts(start, dynamic.len() / size_of::<[usize; 2]>())
            };
            entries.iter().any(|&[tag, value]| tag == DT_FLAGS_1 && value & DF_1_NODELETE != 0)
        })
    }
}

const CONTINUE: c_int = 0;
const STOP: c_int = 5;

type Visit = extern "C" fn(frame: *mut c_void, found: &mut Option<Cause>) -> c_int;

unsafe extern "C" {
    #[allow(improper_ctypes, reason = "the unwinder only passes the pointer on")]
    fn _Unwind_Backtrace(visit: Visit, found: &mut Option<Cause>) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> *const c_void;
}

/// The unwinder's first use calls `futex`, and glibc aborts if that fails. So it comes now, and not
/// at exit, when the program may have forbidden the call. Says whether the unwinder can be used.
fn start_unwinder() -> bool {
    extern "C" fn stop(_: *mut c_void, _: &mut Option<Cause>) -> c_int {
        STOP
    }
    if !os::is_futex_allowed() {
        return false;
    }
    // SAFETY: the callback has the signature that the unwinder calls.
    unsafe { _Unwind_Backtrace(stop, &mut None) };
    true
}

/// Whether a destructor runs because of `dlclose`, and not `exit`. libc does not say, but the stack
/// does. If that cannot be read, the answer is no, and a little memory stays mapped.
pub fn is_unloading() -> bool {
    WATCHES_FOR_DLCLOSE.load(Relaxed) && cause_of_destruction() == Some(Cause::Dlclose)
}

/// For a library that will call [`is_exiting`].
pub fn prepare_to_tell_exit() {
    TELLS_EXIT.store(start_unwinder(), Relaxed);
}

/// Whether a destructor is known to run because of `exit`.
pub fn is_exiting() -> bool {
    TELLS_EXIT.load(Relaxed) && cause_of_destruction() == Some(Cause::Exit)
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Cause {
    Dlclose,
    Exit,
}

fn cause_of_destruction() -> Option<Cause> {
    extern "C" fn visit(frame: *mut c_void, found: &mut Option<Cause>) -> c_int {
        // SAFETY: the unwinder gives a valid frame, and the name is not kept.
        *found = match unsafe { name_of(_Unwind_GetRegionStart(frame)) }.map(CStr::to_bytes) {
            Some(b"dlclose") => Some(Cause::Dlclose),
            Some(b"exit") => Some(Cause::Exit),
            _ => return CONTINUE,
        };
        STOP
    }
    let mut found = None;
    // SAFETY: the callback has the signature that the unwinder calls.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found
}

/// The name under which a function is exported. Comparing addresses would not do, since a sanitizer
/// or a PLT entry may stand in for libc's function.
///
/// # Safety
/// The function's module stays loaded while the name is used.
unsafe fn name_of<'a>(function: *const c_void) -> Option<&'a CStr> {
    // SAFETY: zeros are valid for the structure, in which `dladdr` leaves null or a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut info);
        info.dli_sname.as_ref().map(|name| CStr::from_ptr(name))
    }
}
