//! Keeps the tracer's innermost span in step with the `tracing` spans that a thread has entered.

use std::cell::RefCell;

use ust::__private;

/// A recorder's address and a span's id, which is unique only within one subscriber.
pub type Key = (usize, u64);

thread_local! {
    /// Each with the tracer's span that was innermost before it.
    static ENTERED: RefCell<Vec<(Key, u64)>> = const { RefCell::new(Vec::new()) };
}

/// A guard that is held across `.await` may be dropped on another thread, and then its entry is never
/// removed. So beyond this many, the oldest is forgotten.
const MOST_ENTERED: usize = 256;

/// Does nothing in a thread that is ending, or within an allocation that `change` itself makes.
fn with_entered(change: impl FnOnce(&mut Vec<(Key, u64)>)) {
    _ = ENTERED.try_with(|entered| entered.try_borrow_mut().map(|mut it| change(&mut it)).is_ok());
}

pub fn enter(key: Key, span: u64) {
    with_entered(|entered| {
        if entered.len() == MOST_ENTERED {
            // The next inherits its way back, so that the thread still ends up outside them all.
            let (_, outermost) = entered.remove(0);
            entered[0].1 = outermost;
        }
        entered.push((key, __private::enter(span)));
    });
}

/// Spans may be left in any order.
pub fn exit(key: Key) {
    with_entered(|entered| {
        let Some(at) = entered.iter().rposition(|entry| entry.0 == key) else { return };
        let (_, outer) = entered.remove(at);
        match entered.get_mut(at) {
            Some(inner) => inner.1 = outer,
            None => _ = __private::enter(outer),
        }
    });
}

/// Records under `parent`, where 0 is no span. With `None`, under the thread's innermost.
#[inline]
pub fn under<T>(parent: Option<u64>, record: impl FnOnce() -> T) -> T {
    let outer = parent.map(__private::enter);
    let result = record();
    if let Some(outer) = outer {
        __private::enter(outer);
    }
    result
}
