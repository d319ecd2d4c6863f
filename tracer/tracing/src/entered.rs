//! Keeps the tracer's innermost span in step with the `tracing` spans that a thread has entered.

use std::cell::RefCell;

use ust::__private;

/// A recorder's address and a span's id, which is unique only within one subscriber.
pub type Key = (usize, u64);

thread_local! {
    /// Each with the tracer's span that was innermost before it.
    static ENTERED: RefCell<Vec<(Key, u64)>> = const { RefCell::new(Vec::new()) };
}

pub fn enter(key: Key, span: u64) {
    _ = ENTERED.try_with(|entered| entered.borrow_mut().push((key, __private::enter(span))));
}

/// Spans may be left in any order.
pub fn exit(key: Key) {
    _ = ENTERED.try_with(|entered| {
        let mut entered = entered.borrow_mut();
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
