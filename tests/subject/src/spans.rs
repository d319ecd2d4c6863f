//! Spans of every shape.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ust::{Span, trace_mark, trace_span};

#[ust::instrument(span, recurse, fields(depth))]
fn recurse(depth: u32) -> Option<()> {
    recurse(depth.checked_sub(1)?)
}

#[ust::instrument]
fn panics() {
    std::panic::resume_unwind(Box::new(()));
}

pub fn shapes() {
    recurse(2);
    std::panic::catch_unwind(panics).unwrap_err();

    let sent = trace_span!(span, sent);
    std::thread::spawn(move || drop(sent)).join().unwrap();

    let (first, second) = (trace_span!(span, first), trace_span!(span, second));
    drop(first);
    drop(second);
    std::mem::forget(trace_span!(span, endless, "a %d b %d c %d d %s", 1, 2, 3, "four"));
}

async fn give_way() {
    let mut has_waited = false;
    std::future::poll_fn(|_| {
        if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

#[ust::instrument(span, task, fields(task))]
async fn task(task: u32) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    give_way().await;
    let _step = trace_span!(span, step, task);
    give_way().await;
    trace_mark!(span, note, task = task.to_string().parse::<u32>()?);
    Ok(())
}

/// Two tasks take turns, and each turn is on another thread.
pub fn futures() {
    let (mut first, mut second) = (pin!(task(1)), pin!(task(2)));
    let poll = |future: Pin<&mut (dyn Future<Output = _> + Send)>| {
        future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
    };
    for turn in 0..3 {
        let both = || {
            assert_eq!([poll(first.as_mut()), poll(second.as_mut())], [turn == 2; 2]);
            trace_mark!(span, between);
        };
        std::thread::scope(|scope| scope.spawn(both).join().unwrap());
    }
}

pub fn requests(count: u64, slow: &[u64]) {
    for id in 0..count {
        let _request = trace_span!(http, request, id);
        trace_mark!(db, query, id);
        if slow.contains(&id) {
            std::thread::sleep(Duration::from_millis(600));
        }
    }
}

pub fn within(work: impl FnOnce()) {
    let _span = trace_span!(span, outer);
    work();
}

static HELD: Mutex<Option<Span>> = Mutex::new(None);

/// Begins a span that lasts until [`let_go`].
pub fn hold() {
    *HELD.lock().unwrap() = Some(trace_span!(span, held));
}

pub fn let_go() {
    *HELD.lock().unwrap() = None;
}
