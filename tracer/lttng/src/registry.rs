//! The providers and tracepoints of the process, and which is connected to which.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::Duration;
use std::{ptr, slice};

use ust::__private::{self, CheckersPaused, Guard, KeepErrno, Lock, is_exiting};
use ust_abi::lttng::{Memory, Provider};

use crate::event::{Marker, OwnedEvent, refuse};
use crate::grace;
use crate::tracepoint::Tracepoint;

/// The loader runs one constructor at a time. So a wait is only for a thread that is forking.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The events and tracepoints that have one marker's name.
#[derive(Default)]
struct SameName {
    /// The first that has a tracepoint's signature serves it.
    events: Vec<ProvidedEvent>,
    tracepoints: Vec<RegisteredTracepoint>,
}

struct ProvidedEvent {
    provider: usize,
    signature: String,
    event: OwnedEvent,
}

struct RegisteredTracepoint {
    module: usize,
    signature: String,
    tracepoint: &'static Tracepoint,
}

struct Guarded<T>(UnsafeCell<T>);

// SAFETY: only the holder of the lock reaches it.
unsafe impl<T> Sync for Guarded<T> {}

static REGISTRY: Guarded<BTreeMap<String, SameName>> = Guarded(UnsafeCell::new(BTreeMap::new()));
static ACROSS_FORK: Guarded<Option<Guard<'static>>> = Guarded(UnsafeCell::new(None));
static LOCK: Lock = Lock::new();

/// Has the lock held across each `fork`, so that the child finds the registry between changes. These
/// handlers come after the tracer's, so the lock is taken before the tracer's own, as in [`edit`].
pub fn start() {
    extern "C" fn before() {
        if let Some(lock) = LOCK.acquire(LOCK_TIMEOUT) {
            // SAFETY: the lock is held.
            unsafe { *ACROSS_FORK.0.get() = Some(lock) };
        }
    }
    extern "C" fn after() {
        // SAFETY: libc runs the handlers of one fork at a time, and nothing else touches this.
        drop(unsafe { (*ACROSS_FORK.0.get()).take() });
    }
    __private::prepare_to_tell_exit();
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

/// Does nothing in a process that has no segment, whose tracepoints all stay off.
fn edit<T>(change: impl FnOnce(&mut BTreeMap<String, SameName>) -> T) -> Option<T> {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    let _lock = LOCK.acquire(LOCK_TIMEOUT).filter(|_| __private::start())?;
    // SAFETY: the lock is held.
    Some(change(unsafe { &mut *REGISTRY.0.get() }))
}

impl SameName {
    /// A probe that expects other arguments than it is given would crash the program.
    fn connect(&self, name: &str) {
        for RegisteredTracepoint { signature, tracepoint, .. } in &self.tracepoints {
            let provided = self.events.iter().find(|provided| provided.signature == *signature);
            tracepoint.connect(provided.map_or(ptr::null(), |provided| provided.event.probes()));
            if let (None, Some(other)) = (provided, self.events.first()) {
                let expected = &other.signature;
                refuse(
                    name.to_owned(),
                    0,
                    format!("it is called with ({signature}), and its provider takes ({expected})"),
                );
            }
        }
    }
}

/// This process, of which only what a provider's description leads to may be read.
struct OwnMemory;

impl Memory for OwnMemory {
    fn pointer_bytes(&self) -> u64 {
        size_of::<usize>() as u64
    }

    fn bytes(&self, address: u64, len: usize) -> Option<&[u8]> {
        // SAFETY: as the caller of `add_provider` vouches.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len) })
    }

    fn text(&self, address: u64) -> Option<&[u8]> {
        // SAFETY: as the caller of `add_provider` vouches.
        Some(unsafe { CStr::from_ptr(ptr::with_exposed_provenance(address as usize)) }.to_bytes())
    }
}

/// # Safety
/// `provider` is the address of a `struct lttng_ust_probe_desc`.
pub unsafe fn add_provider(provider: usize) -> Option<()> {
    edit(|registry| {
        let description = Provider::read(&OwnMemory, provider as u64)?;
        let read =
            || description.events(&OwnMemory).ok_or("its description cannot be read".to_owned());
        let events = description.check_version().and_then(|()| read());
        for event in events.map_err(|why| refuse(format!("{}/*", description.name), 0, why)).ok()? {
            let (site, signature) = (event.site, event.signature);
            let steps = event.steps.map_err(|why| refuse(site.name.clone(), site.level, why));
            if let Some((steps, marker)) =
                steps.ok().and_then(|steps| Some((steps, Marker::new(&site)?)))
            {
                let event = OwnedEvent::new(marker, event.probe as usize, steps);
                let named = registry.entry(site.name.clone()).or_default();
                named.events.push(ProvidedEvent { provider, signature, event });
                named.connect(&site.name);
            }
        }
        Some(())
    })?
}

pub fn remove_provider(provider: usize) {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    let removed = edit(|registry| {
        let mut removed = Vec::new();
        for (name, named) in registry {
            let before = removed.len();
            removed.extend(named.events.extract_if(.., |provided| provided.provider == provider));
            if removed.len() > before {
                named.connect(name);
            }
        }
        removed
    });
    // At exit its code stays mapped, and the program may have forbidden the calls that waiting makes.
    if removed.as_ref().is_some_and(|it| !it.is_empty() && (is_exiting() || !grace::wait())) {
        std::mem::forget(removed);
    }
}

/// The array's address stands for the module.
pub fn add_module(tracepoints: &[Option<&'static Tracepoint>]) {
    edit(|registry| {
        for &tracepoint in tracepoints.iter().flatten() {
            let (name, signature) = tracepoint.name_and_signature();
            let named = registry.entry(name.clone()).or_default();
            named.tracepoints.push(RegisteredTracepoint {
                module: tracepoints.as_ptr().addr(),
                signature,
                tracepoint,
            });
            named.connect(&name);
        }
    });
}

pub fn remove_module(module: usize) {
    edit(|registry| {
        for named in registry.values_mut() {
            let gone = Vec::from_iter(named.tracepoints.extract_if(.., |it| it.module == module));
            // At exit its code may yet run, when its provider is gone. But the loader makes one
            // tracepoint of those that two modules define.
            for RegisteredTracepoint { tracepoint, .. } in gone {
                if !named.tracepoints.iter().any(|other| ptr::eq(other.tracepoint, tracepoint)) {
                    tracepoint.connect(ptr::null());
                }
            }
        }
    });
}
