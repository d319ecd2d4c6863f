//! A span's parent is the innermost span that is still open, whatever came before.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use ust::{Phase, Probe, Span, trace_mark, trace_span};

thread_local! {
    /// The id and the parent of this thread's latest span or instant.
    static LATEST: Cell<(Option<u64>, Option<u64>)> = const { Cell::new((None, None)) };
}

static PROBE: LazyLock<Probe> = LazyLock::new(|| {
    ust::connect("nest/*", |event| {
        if event.phase() != Phase::End {
            LATEST.set((event.span_id(), event.parent_id()));
        }
    })
});

fn begin() -> (u64, Span) {
    LazyLock::force(&PROBE);
    let span = trace_span!(nest, span);
    (LATEST.get().0.unwrap(), span)
}

fn innermost() -> Option<u64> {
    LazyLock::force(&PROBE);
    trace_mark!(nest, instant);
    LATEST.get().1
}

fn on_another_thread(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
}

fn poll(future: std::pin::Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Begins a span or ends any one, and checks the parents against `open`, which is oldest first.
fn random_step(rng: &mut fastrand::Rng, open: &mut Vec<(u64, Span)>, outer: Option<u64>) {
    let expected = |open: &[(u64, Span)]| open.last().map(|span| span.0).or(outer);
    if open.is_empty() || rng.bool() {
        let parent = expected(open);
        open.push(begin());
        assert_eq!(LATEST.get().1, parent);
    } else if rng.u8(..8) == 0 {
        let span = open.remove(rng.usize(..open.len()));
        on_another_thread(|| drop(span));
    } else {
        drop(open.remove(rng.usize(..open.len())));
    }
    if rng.bool() {
        assert_eq!(innermost(), expected(open));
    }
}

#[test]
fn spans_may_end_in_any_order_and_on_any_thread() {
    for seed in 0..50 {
        let (mut rng, mut open) = (fastrand::Rng::with_seed(seed), Vec::new());
        (0..300).for_each(|_| random_step(&mut rng, &mut open, None));
        drop(open);
        assert_eq!(innermost(), None, "seed {seed}");
    }
}

#[test]
fn twenty_thousand_open_spans_may_end_in_any_order() {
    let outer = begin();
    let mut open: Vec<_> = (0..20_000).map(|_| begin()).collect();
    let last = open.pop().unwrap();
    fastrand::Rng::with_seed(1).shuffle(&mut open);
    drop(open);
    assert_eq!(innermost(), Some(last.0));
    drop(last);
    assert_eq!(innermost(), Some(outer.0));
}

#[test]
fn a_future_keeps_its_own_chain_as_it_moves_between_threads() {
    for seed in 0..30 {
        let (mut rng, mut open) = (fastrand::Rng::with_seed(seed), Vec::new());
        let (task, span) = begin();
        // So that the task's span is not the innermost when the future takes it.
        let bystander = begin();
        let mut future = pin!(span.instrument(poll_fn(move |_| {
            (0..10).for_each(|_| random_step(&mut rng, &mut open, Some(task)));
            Poll::<()>::Pending
        })));
        for _ in 0..10 {
            assert!(!poll(future.as_mut()));
            assert_eq!(innermost(), Some(bystander.0));
            on_another_thread(|| assert!(!poll(future.as_mut()) && innermost().is_none()));
        }
        drop(bystander);
        assert_eq!(innermost(), None);
    }
}

#[test]
fn a_future_may_end_the_span_of_the_code_that_polls_it() {
    let (outer, inner) = (begin(), begin());
    assert!(poll(pin!(Span::none().instrument(async {
        assert_eq!(innermost(), Some(inner.0));
        drop(inner.1);
        assert_eq!(innermost(), Some(outer.0));
    }))));
    assert_eq!(innermost(), Some(outer.0));
}

#[test]
fn any_number_of_cancelled_futures_leave_an_old_span_its_children() {
    let outer = begin();
    for _ in 0..300_000 {
        assert!(!poll(pin!(begin().1.instrument(async {
            let _held = begin();
            std::future::pending::<()>().await;
        }))));
    }
    assert_eq!(innermost(), Some(outer.0));
}

/// Each thread has a stack, and so a thread pointer, that no earlier one had.
#[test]
fn spans_have_parents_after_more_threads_than_the_table_holds() {
    const THREADS: usize = 40_000;
    const STACK_BYTES: usize = 256 << 10;
    const SHIFT_BYTES: usize = 256;

    extern "C" fn nests(_: *mut libc::c_void) -> *mut libc::c_void {
        let outer = begin();
        std::ptr::without_provenance_mut((innermost() == Some(outer.0)).into())
    }

    let mut memory = vec![0_u8; STACK_BYTES + THREADS * SHIFT_BYTES];
    for thread in 0..THREADS {
        let stack = memory[thread * SHIFT_BYTES..].as_mut_ptr().cast();
        // SAFETY: the stack is that long, and is used by one thread at a time.
        let has_nested = unsafe {
            let (mut attributes, mut handle, mut result) = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(&mut attributes, stack, STACK_BYTES);
            assert_eq!(libc::pthread_create(&mut handle, &attributes, nests, stack), 0);
            libc::pthread_join(handle, &mut result);
            !result.is_null()
        };
        assert!(has_nested, "thread {thread}");
    }
}
