//! The plans of the process.
//!
//! A plan is never freed, because threads may still hit a site after its module's destructor has
//! run at exit. So plans live in a static arena: a leak checker has nothing to report, and a library
//! that links `libust.a` takes them along when it is unloaded. Equal plans are shared, so a library
//! that is loaded again adds none. There is no lock that a `fork` could leave held.

use std::cell::UnsafeCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{ptr, slice};

use crate::plan::{Field, Plan};

#[derive(Clone, Copy)]
struct Node {
    plan: Plan<'static>,
    next: Option<&'static Node>,
}

static BUCKETS: [AtomicPtr<Node>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];
static NODES: Arena<Node, 1024> = Arena::new();
static FIELDS: Arena<Field, 4096> = Arena::new();

/// If two calls race, a plan is merely not shared.
pub fn share(plan: Plan<'_>) -> &'static Plan<'static> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(plan);
    let bucket = &BUCKETS[hash as usize % BUCKETS.len()];
    // SAFETY: a node is never freed or changed. Acquire, with the store below.
    let first = unsafe { bucket.load(Acquire).as_ref() };
    let mut nodes = std::iter::successors(first, |node| node.next);
    let node = nodes.find(|node| node.plan == plan).unwrap_or_else(|| {
        let Plan { direct_words, direct, fields, has_wide_text } = plan;
        let plan = Plan { direct_words, direct, fields: FIELDS.keep(fields), has_wide_text };
        let node = &NODES.keep(&[Node { plan, next: first }])[0];
        // Release, with the load above.
        bucket.store(ptr::from_ref(node).cast_mut(), Release);
        node
    });
    &node.plan
}

/// Room for `N` values. Its pages take no memory until they are used.
struct Arena<T, const N: usize> {
    places: UnsafeCell<MaybeUninit<[T; N]>>,
    taken: AtomicUsize,
}

// SAFETY: each place is written once, by the thread that took it, and is only read afterwards.
unsafe impl<T: Sync, const N: usize> Sync for Arena<T, N> {}

impl<T: Copy, const N: usize> Arena<T, N> {
    const fn new() -> Self {
        Self { places: UnsafeCell::new(MaybeUninit::uninit()), taken: AtomicUsize::new(0) }
    }

    /// Copies the values for good. What does not fit goes on the heap.
    fn keep(&'static self, values: &[T]) -> &'static [T] {
        let first = self.taken.fetch_add(values.len(), Relaxed);
        if first + values.len() > N {
            return Box::leak(values.into());
        }
        // SAFETY: the places are within the arena, and no other call gets them.
        unsafe {
            let start = self.places.get().cast::<T>().add(first);
            start.copy_from_nonoverlapping(values.as_ptr(), values.len());
            slice::from_raw_parts(start, values.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arena_keeps_values_beyond_its_room() {
        static ARENA: Arena<u8, 4> = Arena::new();
        let given: [&[u8]; 4] = [b"abc", b"d", b"", b"efg"];
        assert_eq!(given.map(|values| ARENA.keep(values)), given);
    }
}
