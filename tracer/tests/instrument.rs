//! A function means the same with `#[instrument]` as without it.

#![cfg(not(feature = "off"))]
#![deny(warnings)]

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt::Display;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ust::{Phase, instrument};

thread_local!(static LOG: RefCell<Vec<String>> = RefCell::default());

fn log(entry: impl Display) {
    LOG.with_borrow_mut(|log| log.push(entry.to_string()));
}

/// What `work` logs, along with `begin` and `end` for its spans in `channel`.
fn logged(channel: &str, work: impl FnOnce()) -> String {
    let _probe = ust::connect(&format!("{channel}/*"), |event| {
        log(if event.phase() == Phase::Begin { "begin" } else { "end" });
    });
    work();
    LOG.take().join(" ")
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    // These futures wait for nothing outside them, so a few polls finish them.
    for _ in 0..1000 {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
    panic!("the future never finishes");
}

async fn give_way() {
    let mut has_waited = false;
    let poll = |_: &mut Context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    std::future::poll_fn(poll).await;
}

fn require_send<T: Send>(value: T) -> T {
    value
}

struct Loud(&'static str);

impl Drop for Loud {
    fn drop(&mut self) {
        log(self.0);
    }
}

/// Defines a method twice: `plain`, and `traced`.
macro_rules! twins {
    ($plain:ident $traced:ident [$($keyword:tt)?] $parameters:tt $body:tt) => {
        impl Loud {
            $($keyword)? fn $plain $parameters $body

            #[instrument(order, twin)]
            $($keyword)? fn $traced $parameters $body
        }
    };
}

twins!(plain traced [] (self, _a: Loud, _: Loud, (_c, _): (Loud, Loud), used: Loud) {
    let _local = Loud("local");
    log(used.0.len());
});

twins!(plain_async traced_async [async] (self, _a: Loud, _: Loud, (_c, _): (Loud, Loud), used: Loud) {
    let _local = Loud("local");
    give_way().await;
    log(Loud("temporary").0.len() + used.0.len())
});

#[test]
fn arguments_are_dropped_in_the_same_order() {
    macro_rules! call {
        ($method:ident) => {
            Loud("self").$method(Loud("a"), Loud("b"), (Loud("c"), Loud("d")), Loud("e"))
        };
    }
    fn cancel(future: impl Future) {
        assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    let order = |work: fn()| logged("order", work).replace("begin ", "").replace(" end", "");
    assert_eq!(order(|| call!(plain)), "1 local e c d b a self");
    assert_eq!(order(|| call!(traced)), order(|| call!(plain)));
    assert_eq!(order(|| block_on(call!(traced_async))), order(|| block_on(call!(plain_async))));
    assert_eq!(order(|| cancel(call!(traced_async))), order(|| cancel(call!(plain_async))));
    assert_eq!(order(|| drop(call!(traced_async))), order(|| drop(call!(plain_async))));
}

struct Counter(u32);

impl Counter {
    #[instrument(shape, consume, fields(count = self.0))]
    async fn consume(mut self, mut step: u32, #[cfg(any())] absent: Missing) -> u32 {
        step += 1;
        self.0 += step;
        self.0
    }

    #[instrument(shape, borrow, skip(self, last), fields(id))]
    async fn borrow(&mut self, (id, _): (u32, u32), [.., mut last]: [u32; 2]) -> &mut u32 {
        last += 1;
        self.0 += last;
        &mut self.0
    }

    #[instrument]
    async fn shared(self: Rc<Self>, &Counter(n): &Counter) -> u32 {
        self.0 + n
    }
}

trait Greet {
    #[instrument]
    fn greet(&self) -> &'static str {
        "hello"
    }

    #[instrument]
    async fn greet_later(&self) -> &'static str {
        self.greet()
    }
}

impl Greet for () {}

#[test]
fn every_kind_of_parameter_works() {
    assert_eq!(block_on(Counter(1).consume(1)), 3);
    assert_eq!(*block_on(Counter(1).borrow((0, 0), [0, 1])), 3);
    assert_eq!(block_on(Rc::new(Counter(1)).shared(&Counter(2))), 3);
    assert_eq!(block_on(().greet_later()), "hello");
}

#[test]
fn every_kind_of_result_works() {
    #[instrument]
    async fn opaque(text: &str) -> Result<impl Display, Box<dyn Error>> {
        Ok(text.parse::<u8>()?)
    }
    #[instrument]
    async fn coerced(early: bool) -> Box<dyn Display> {
        if early {
            return Box::new(1);
        }
        Box::new("late")
    }
    #[instrument]
    async fn closure() -> impl Fn(u8) -> u8 {
        |n| n + 1
    }
    #[instrument]
    async fn uninhabited() -> std::convert::Infallible {
        never()
    }
    #[instrument]
    async fn never_async() -> ! {
        std::panic::resume_unwind(Box::new(()))
    }
    #[instrument]
    fn never() -> ! {
        block_on(never_async())
    }
    #[rustfmt::skip]
    #[instrument]
    async fn short() -> u8 { 1 }

    assert_eq!(block_on(opaque("7")).unwrap().to_string(), "7");
    assert_eq!(block_on(coerced(false)).to_string(), "late");
    assert_eq!(block_on(closure())(1), 2);
    assert!(std::panic::catch_unwind(|| block_on(uninhabited())).is_err());
    assert!(std::panic::catch_unwind(|| never()).is_err());
    assert_eq!(block_on(short()), 1);
}

#[test]
fn qualifiers_attributes_items_and_labels_are_kept() {
    #[instrument]
    unsafe extern "C" fn foreign(pointer: *const u8) -> u8 {
        // SAFETY: as the caller vouches.
        unsafe { *pointer }
    }
    #[instrument]
    #[track_caller]
    fn caller() -> u32 {
        std::panic::Location::caller().line()
    }
    #[instrument]
    async fn labelled<const N: usize>() -> usize {
        #![allow(unused_variables)]
        let unused = ();
        return 'found: {
            if N > 0 {
                break 'found double(N);
            }
            0
        };
        fn double(n: usize) -> usize {
            2 * n
        }
    }

    assert_eq!(block_on(labelled::<2>()), 4);
    // SAFETY: the pointer is valid.
    assert_eq!(unsafe { foreign(&7) }, 7);
    assert_eq!(caller(), line!());
}

#[test]
fn a_future_stays_send() {
    #[instrument(send, call, fields(cell = ?cell, shared = %Rc::new(1)))]
    async fn call(cell: Cell<u8>) -> Rc<u8> {
        give_way().await;
        Rc::new(cell.get())
    }
    assert_eq!(*block_on(require_send(call(Cell::new(3)))), 3);

    let marker = async {
        ust::trace_mark!(send, hit, a = %Rc::new(1), b = async { 5 }.await, "{}", async { 6 }.await);
    };
    block_on(require_send(marker));
}

#[async_trait::async_trait]
trait Service: Sync {
    async fn call(&self, id: u32, unused: &str) -> Result<u32, Box<dyn Error + Send + Sync>>;

    #[instrument(service, provided, skip(self))]
    async fn provided(&self) {
        give_way().await;
        log("work");
    }
}

#[async_trait::async_trait]
impl Service for Counter {
    #[instrument(service, call, fields(id, count = self.0))]
    async fn call(&self, id: u32, _: &str) -> Result<u32, Box<dyn Error + Send + Sync>> {
        give_way().await;
        log("work");
        Ok(id + "1".parse::<u32>()?)
    }
}

/// Logs `made` between the making of a future and its first poll.
fn run(future: impl Future) {
    log("made");
    block_on(future);
}

#[test]
fn an_async_trait_method_is_timed_as_an_async_fn_is() {
    assert_eq!(logged("service", || run(Counter(0).call(1, ""))), "made begin work end");
    assert_eq!(logged("service", || run(Counter(0).provided())), "made begin work end");
}

#[test]
fn a_span_lasts_as_long_as_the_future_that_its_function_returns() {
    async fn work() {
        give_way().await;
        log("work");
    }
    #[instrument(returns, block, fields(text))]
    fn block(text: &str) -> impl Future<Output = usize> + Send + 'static {
        let len = text.len();
        async move {
            work().await;
            len
        }
    }
    #[instrument(returns, delegated)]
    fn delegated() -> impl Future<Output = ()> {
        work()
    }
    #[instrument(returns, boxed)]
    fn boxed(way: u8) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        if way == 0 {
            return Box::pin(async { work().await });
        }
        match way {
            1 => Box::pin(work()),
            _ => Box::pin(async { work().await }),
        }
    }
    let expected = "begin made work end";
    assert_eq!(logged("returns", || run(block("text"))), expected);
    assert_eq!(logged("returns", || run(delegated())), expected);
    for way in 0..3 {
        assert_eq!(logged("returns", || run(boxed(way))), expected);
    }
}

#[test]
fn a_future_whose_type_must_not_change_is_left_alone() {
    macro_rules! give_up_if {
        ($condition:expr) => {
            if $condition {
                return std::future::ready(0);
            }
        };
    }
    #[instrument(unchanged, hidden)]
    fn hidden_return(early: bool) -> impl Future<Output = u8> {
        give_up_if!(early);
        std::future::ready(1)
    }
    #[instrument(unchanged, cloned)]
    fn cloned() -> impl Future<Output = u8> + Clone {
        std::future::ready(1)
    }
    assert_eq!(logged("unchanged", || run(hidden_return(true))), "begin end made");
    assert_eq!(logged("unchanged", || run(cloned())), "begin end made");
}
