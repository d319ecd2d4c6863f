//! The providers and tracepoints of the process, and which is connected to which.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::Duration;
use std::{ptr, slice};

use ust::__private::{CheckersPaused, KeepErrno, Lock, start};
use ust_abi::lttng::{Memory, Provider};

use crate::event::{Marker, OwnedEvent, refuse};
use crate::grace;
use crate::tracepoint::Tracepoint;

/// The loader runs one constructor at a time. So a wait is only for a thread that a `fork` has left behind.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// All that has one marker's name.
#[derive(Default)]
struct Named {
    /// The first that has a tracepoint's signature serves it.
    offers: Vec<Offer>,
    callers: Vec<Caller>,
}

struct Offer {
    provider: usize,
    signature: String,
    event: OwnedEvent,
}

struct Caller {
    module: usize,
    signature: String,
    tracepoint: &'static Tracepoint,
}

struct Registry(UnsafeCell<BTreeMap<String, Named>>);

// SAFETY: it is reached only through `edit`, which holds the lock.
unsafe impl Sync for Registry {}

static REGISTRY: Registry = Registry(UnsafeCell::new(BTreeMap::new()));
static LOCK: Lock = Lock::new();

/// Does nothing in a process that has no segment, whose tracepoints all stay off.
fn edit<T>(change: impl FnOnce(&mut BTreeMap<String, Named>) -> T) -> Option<T> {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    let _lock = LOCK.acquire(LOCK_TIMEOUT).filter(|_| start())?;
    // SAFETY: the lock is held.
    Some(change(unsafe { &mut *REGISTRY.0.get() }))
}

impl Named {
    /// A probe that expects other arguments than it is given would crash the program.
    fn connect(&self, name: &str) {
        for Caller { signature, tracepoint, .. } in &self.callers {
            let offer = self.offers.iter().find(|offer| offer.signature == *signature);
            tracepoint.connect(offer.map_or(ptr::null(), |offer| offer.event.probes()));
            if let (None, Some(other)) = (offer, self.offers.first()) {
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
                named.offers.push(Offer { provider, signature, event });
                named.connect(&site.name);
            }
        }
        Some(())
    })?
}

pub fn remove_provider(provider: usize) {
    edit(|registry| {
        let mut removed = Vec::new();
        for (name, named) in registry {
            let before = removed.len();
            removed.extend(named.offers.extract_if(.., |offer| offer.provider == provider));
            if removed.len() > before {
                named.connect(name);
            }
        }
        if !removed.is_empty() && !grace::wait() {
            std::mem::forget(removed);
        }
    });
}

/// The array's address stands for the module.
pub fn add_module(tracepoints: &[Option<&'static Tracepoint>]) {
    edit(|registry| {
        for &tracepoint in tracepoints.iter().flatten() {
            let (name, signature) = tracepoint.name_and_signature();
            let named = registry.entry(name.clone()).or_default();
            named.callers.push(Caller {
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
            // At exit its code may yet run, when its provider is gone.
            for caller in named.callers.extract_if(.., |caller| caller.module == module) {
                caller.tracepoint.connect(ptr::null());
            }
        }
    });
}
