//! The plans of the process.
//!
//! A plan is never freed, because threads may still hit a site after its module's destructor has
//! run at exit. Equal plans are shared, so a library that is loaded again adds none. There is no
//! lock that a `fork` could leave held.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::plan::Plan;

struct Node {
    plan: Plan,
    next: Option<&'static Node>,
}

static BUCKETS: [AtomicPtr<Node>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];

/// The loader runs one constructor at a time. If two did race, a plan would merely not be shared.
pub fn share(plan: Plan) -> &'static Plan {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&plan);
    let bucket = &BUCKETS[hash as usize % BUCKETS.len()];
    // SAFETY: a node is never freed or changed. Acquire, with the store below.
    let first = unsafe { bucket.load(Acquire).as_ref() };
    let mut nodes = std::iter::successors(first, |node| node.next);
    let node = nodes.find(|node| node.plan == plan).unwrap_or_else(|| {
        let node = Box::leak(Box::new(Node { plan, next: first }));
        // Release, with the load above.
        bucket.store(node, Release);
        node
    });
    &node.plan
}
