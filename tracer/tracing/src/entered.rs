//! Keeps the tracer's innermost span in step with the `tracing` spans that a thread has entered.

use std::cell::RefCell;

use ust::__private::{self, Link};

/// A recorder's address and a span's id, which is unique only within one subscriber.
pub type Key = (usize, u64);

struct Entry {
    key: Key,
    /// The span's id in a trace.
    span: u64,
    /// The tracer's span that was innermost before it.
    outer: Link,
}

thread_local! {
    static ENTERED: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// A guard that is held across `.await` may be dropped on another thread, and then its entry is never
/// removed. So beyond this many, the oldest is forgotten.
const MOST_ENTERED: usize = 256;

/// Does nothing in a thread that is ending, or within an allocation that `change` itself makes.
#[inline]
fn with_entered(change: impl FnOnce(&mut Vec<Entry>)) {
    _ = ENTERED.try_with(|entered| entered.try_borrow_mut().map(|mut it| change(&mut it)).is_ok());
}

#[inline]
pub fn enter(key: Key, link: Link) {
    with_entered(|entered| {
        if entered.len() == MOST_ENTERED {
            // The next inherits its way back, so that the thread still ends up outside them all.
            let outermost = entered.remove(0).outer;
            entered[0].outer = outermost;
        }
        entered.push(Entry { key, span: link.span(), outer: __private::enter(link) });
        __private::entered(link.span());
    });
}

/// The last of the recorded spans that the thread has entered.
pub fn innermost() -> Option<Key> {
    let mut innermost = None;
    with_entered(|entered| innermost = entered.last().map(|entry| entry.key));
    innermost
}

/// Spans may be left in any order.
#[inline]
pub fn exit(key: Key) {
    with_entered(|entered| {
        let Some(at) = entered.iter().rposition(|entry| entry.key == key) else { return };
        let Entry { span, outer, .. } = entered[at];
        if at + 1 == entered.len() {
            entered.pop();
        } else {
            entered.remove(at);
        }
        __private::left(span);
        match entered.get_mut(at) {
            Some(inner) => inner.outer = outer,
            None => _ = __private::enter(outer),
        }
    });
}

/// Records under `parent`, which may be no span. With `None`, under the thread's innermost.
#[inline]
pub fn under<T>(parent: Option<Link>, record: impl FnOnce() -> T) -> T {
    let outer = parent.map(__private::enter);
    let result = record();
    if let Some(outer) = outer {
        __private::enter(outer);
    }
    result
}
