//! Lists and hash tables that only grow, and so are read without a lock.

use std::sync::OnceLock;

pub struct Chain<T>(OnceLock<Box<(T, Chain<T>)>>);

impl<T> Chain<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let mut rest = self;
        std::iter::from_fn(move || {
            let (item, next) = &**rest.0.get()?;
            rest = next;
            Some(item)
        })
    }

    /// `make` runs with nothing held, so it may itself reach a callsite.
    #[inline]
    pub fn find_or_add(&self, fits: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        let mut rest = self;
        loop {
            let (item, next) = rest.0.get().map_or_else(|| rest.extend(&make), Box::as_ref);
            if fits(item) {
                return item;
            }
            rest = next;
        }
    }

    /// Returns the new link, or that of another thread which has come first.
    #[cold]
    #[inline(never)]
    fn extend(&self, make: &impl Fn() -> T) -> &(T, Self) {
        let link = Box::new((make(), Self::new()));
        self.0.get_or_init(|| link)
    }
}

impl<T> Drop for Chain<T> {
    /// Link by link, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut rest = self.0.take();
        while let Some(mut link) = rest {
            rest = link.1.0.take();
        }
    }
}

/// `2^BITS` chains.
pub struct Buckets<T, const BITS: u32>(Box<[Chain<T>]>);

impl<T, const BITS: u32> Default for Buckets<T, BITS> {
    fn default() -> Self {
        Self((0..1 << BITS).map(|_| Chain::new()).collect())
    }
}

impl<T, const BITS: u32> Buckets<T, BITS> {
    #[inline]
    pub fn of(&self, key: u64) -> &Chain<T> {
        &self.0[(spread(key) >> (64 - BITS)) as usize]
    }
}

/// Fibonacci hashing: the high bits of the result depend on all of the key's. No two keys collide.
#[inline]
pub fn spread(key: u64) -> u64 {
    key.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}
