//! The inner subscriber's answers to `enabled`, until the hits that they are about arrive.
//!
//! A hit's fields are evaluated in between, and may reach other callsites, so the answers form a
//! stack. Some hits never arrive: `enabled!` only asks, and a field may panic or return early. So the
//! stack has a fixed depth and forgets its oldest entries. It has no destructor, and so works in
//! the destructors of other thread-locals.

use std::cell::Cell;

use crate::callsite::Callsite;

const DEPTH: usize = 32;

#[derive(Clone, Copy)]
struct Verdict {
    /// Its address.
    callsite: usize,
    is_for_inner: bool,
}

struct Stack {
    /// A ring.
    entries: [Cell<Option<Verdict>>; DEPTH],
    top: Cell<usize>,
}

thread_local! {
    static STACK: Stack = const { Stack { entries: [const { Cell::new(None) }; DEPTH], top: Cell::new(0) } };
}

#[inline]
pub fn push(callsite: &Callsite, is_for_inner: bool) {
    let callsite = std::ptr::from_ref(callsite).addr();
    STACK.with(|stack| {
        stack.top.set((stack.top.get() + 1) % DEPTH);
        stack.entries[stack.top.get()].set(Some(Verdict { callsite, is_for_inner }));
    });
}

/// Takes the latest answer about `callsite`, and drops the later ones, whose hits never came.
#[inline]
pub fn take(callsite: &Callsite) -> Option<bool> {
    let callsite = std::ptr::from_ref(callsite).addr();
    STACK.with(|stack| {
        let top = stack.top.get() % DEPTH;
        match stack.entries[top].get() {
            Some(verdict) if verdict.callsite == callsite => {
                stack.entries[top].set(None);
                stack.top.set((top + DEPTH - 1) % DEPTH);
                Some(verdict.is_for_inner)
            }
            _ => stack.take_from_below(callsite),
        }
    })
}

impl Stack {
    #[cold]
    fn take_from_below(&self, callsite: usize) -> Option<bool> {
        let place = |depth: usize| (self.top.get() + DEPTH - depth) % DEPTH;
        let entry = |depth| &self.entries[place(depth)];
        let mut verdicts = (0..DEPTH).map_while(|depth| Some((depth, entry(depth).get()?)));
        let (depth, verdict) = verdicts.find(|(_, verdict)| verdict.callsite == callsite)?;
        for dropped in 0..=depth {
            entry(dropped).set(None);
        }
        self.top.set(place(depth + 1));
        Some(verdict.is_for_inner)
    }
}
