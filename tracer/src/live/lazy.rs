//! A large table that is mapped when it is first needed, so that a program that is never traced
//! does not pay for it.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::os::Mapping;

pub struct LazyZeroed<T>(AtomicPtr<T>);

impl<T: Sync> LazyZeroed<T> {
    /// # Safety
    /// Zeros are a valid `T`, and a page is aligned enough for one.
    pub const unsafe fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or to memory that began as zeros and stays until `release`.
        // Acquire, with the exchange in `get_or_map`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// `None` if there is no memory for it.
    pub fn get_or_map(&self) -> Option<&T> {
        if self.get().is_none() {
            let fresh = Mapping::anonymous(size_of::<T>())?;
            let start = fresh.start.as_ptr().cast();
            // AcqRel, with the load in `get` and with a rival's exchange.
            if self.0.compare_exchange(ptr::null_mut(), start, AcqRel, Acquire).is_err() {
                // SAFETY: another thread won, so nobody has seen this mapping.
                unsafe { fresh.unmap() };
            }
        }
        self.get()
    }

    /// Maps it, if that has yet to happen.
    pub fn memory(&self) -> Option<Mapping> {
        Some(Mapping { start: NonNull::from(self.get_or_map()?).cast(), len: size_of::<T>() })
    }

    /// # Safety
    /// Nothing that `get` has given is used again.
    pub unsafe fn release(&self) {
        if let Some(start) = NonNull::new(self.0.swap(ptr::null_mut(), Relaxed)) {
            // SAFETY: as the caller vouches.
            unsafe { Mapping { start: start.cast(), len: size_of::<T>() }.unmap() };
        }
    }
}
