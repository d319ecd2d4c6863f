//! A waker that records each wake, and passes it on to the runtime's own.
//!
//! It is a counted reference to a *relay* in a fixed table, so nothing is allocated. A span gets the
//! same relay at each poll for as long as a clone of its waker lives. `Waker::will_wake` depends on
//! that: some futures wake their old waker whenever it says no, and would never come to rest.
//!
//! The span keeps no reference between polls, since some executors drop a task with its last waker.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use super::{are_wakes_wanted, woken};

const TABLE_BITS: u32 = 14;
/// How many places in the table a span may use. If all are taken, its wakes are not recorded.
const PLACES: usize = 8;

/// The states of a relay. Each waker adds one to `EXCLUSIVE`.
const FREE: u64 = 0;
/// One thread is filling or emptying it.
const EXCLUSIVE: u64 = 1;

/// Calls `poll` with a context whose wakes are recorded as those of `span`, if a trace wants that.
#[inline]
pub fn watch_wakes<T>(
    span: u64,
    context: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> T,
) -> T {
    // A span around this one may be watching already.
    let is_wanted = are_wakes_wanted() && !ptr::eq(context.waker().vtable(), &VTABLE);
    match is_wanted.then(|| relay_to(span, context.waker())).flatten() {
        Some(waker) => poll(&mut Context::from_waker(&waker)),
        None => poll(context),
    }
}

fn relay_to(span: u64, task: &Waker) -> Option<Waker> {
    let first = (span.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - TABLE_BITS)) as usize;
    let relays = || (first..first + PLACES).map(|index| &TABLE[index % TABLE.len()]);
    let shared = relays().find_map(|relay| relay.share(span, task));
    shared.or_else(|| relays().find_map(|relay| relay.fill(span, task)))
}

struct Relay {
    state: AtomicU64,
    /// It and `task` change only while the state is `EXCLUSIVE`, so relaxed accesses are enough.
    span: AtomicU64,
    /// The runtime's waker, while the relay has wakers of its own.
    task: UnsafeCell<MaybeUninit<Waker>>,
}

// SAFETY: `task` is written only by the one thread that has made the state `EXCLUSIVE`, and is
// otherwise only read. A `Waker` is `Send` and `Sync`.
unsafe impl Sync for Relay {}

static TABLE: [Relay; 1 << TABLE_BITS] = [const {
    let task = UnsafeCell::new(MaybeUninit::uninit());
    Relay { state: AtomicU64::new(FREE), span: AtomicU64::new(0), task }
}; 1 << TABLE_BITS];

impl Relay {
    /// Another waker of this relay, if it already serves this span and task.
    fn share(&'static self, span: u64, task: &Waker) -> Option<Waker> {
        if self.span.load(Relaxed) != span {
            return None;
        }
        // Acquire pairs with the release in `fill`.
        let add = |state| (state > EXCLUSIVE).then_some(state + 1);
        self.state.fetch_update(Acquire, Relaxed, add).ok()?;
        // SAFETY: the waker has just been counted, and lives while `task` is borrowed.
        let (waker, own_task) = unsafe { (self.waker(), self.task()) };
        // It may have gone to another span since the first test.
        (self.span.load(Relaxed) == span && own_task.will_wake(task)).then_some(waker)
    }

    /// The first waker of this relay, if it is free.
    fn fill(&'static self, span: u64, task: &Waker) -> Option<Waker> {
        // Acquire pairs with the release that frees it in `drop_waker`.
        self.state.compare_exchange(FREE, EXCLUSIVE, Acquire, Relaxed).ok()?;
        self.span.store(span, Relaxed);
        // SAFETY: this thread has made the state `EXCLUSIVE`.
        unsafe { (*self.task.get()).write(task.clone()) };
        // Pairs with the acquire in `share`.
        self.state.store(EXCLUSIVE + 1, Release);
        // SAFETY: the waker has just been counted.
        Some(unsafe { self.waker() })
    }

    /// # Safety
    /// The caller has counted the result in the state.
    unsafe fn waker(&'static self) -> Waker {
        // SAFETY: `VTABLE` wants a relay that counts the waker.
        unsafe { Waker::new(ptr::from_ref(self).cast(), &VTABLE) }
    }

    /// # Safety
    /// A waker of this relay outlives the result.
    unsafe fn task(&self) -> &Waker {
        // SAFETY: a relay with a waker is filled, and stays so.
        unsafe { (*self.task.get()).assume_init_ref() }
    }
}

/// The data of each such waker points at its relay, which counts it.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone_waker, wake, wake_by_ref, drop_waker);

unsafe fn clone_waker(data: *const ()) -> RawWaker {
    // SAFETY: `data` points into the table. Relaxed: the caller's waker keeps the relay filled.
    unsafe { &*data.cast::<Relay>() }.state.fetch_add(1, Relaxed);
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: the caller's waker is borrowed by the first call, and given up by the second.
    unsafe {
        wake_by_ref(data);
        drop_waker(data);
    }
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: `data` points into the table.
    let relay = unsafe { &*data.cast::<Relay>() };
    woken(relay.span.load(Relaxed));
    // SAFETY: the caller's waker outlives this call.
    unsafe { relay.task() }.wake_by_ref();
}

unsafe fn drop_waker(data: *const ()) {
    // SAFETY: `data` points into the table.
    let relay = unsafe { &*data.cast::<Relay>() };
    // It pairs with itself in the other wakers, whose uses of `task` thus come before its removal.
    if relay.state.fetch_sub(1, AcqRel) == EXCLUSIVE + 1 {
        // SAFETY: this was the last waker, so this thread has made the state `EXCLUSIVE`.
        let task = unsafe { (*relay.task.get()).assume_init_read() };
        // Pairs with the acquire in `fill`.
        relay.state.store(FREE, Release);
        drop(task);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicU64);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn new_task() -> (Arc<Count>, Waker) {
        let task = Arc::new(Count::default());
        (Arc::clone(&task), task.into())
    }

    #[test]
    fn a_stored_clone_will_wake_the_next_polls_waker_unless_the_task_is_another() {
        let (task, other) = (new_task().1, new_task().1);
        let stored = relay_to(1, &task).unwrap();
        assert!(stored.will_wake(&relay_to(1, &task).unwrap()));
        assert!(!stored.will_wake(&relay_to(1, &other).unwrap()));
    }

    #[test]
    fn wakes_from_many_threads_all_arrive_and_the_task_is_let_go() {
        let (count, task) = new_task();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10_000).for_each(|_| relay_to(2, &task).unwrap().wake()));
            }
        });
        assert_eq!((count.0.load(Relaxed), Arc::strong_count(&count)), (40_000, 2));
    }

    #[test]
    fn a_span_whose_places_are_taken_gets_no_relay_until_one_is_free() {
        let mut taken = Vec::from_iter((0..PLACES).map(|_| relay_to(3, &new_task().1).unwrap()));
        assert!(relay_to(3, &new_task().1).is_none());
        taken.pop();
        assert!(relay_to(3, &new_task().1).is_some());
    }
}
