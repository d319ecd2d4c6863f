use ust_abi::spec::Mode;

use super::*;
use crate::testing::{Collected, Program};

const FLUSH: Duration = Duration::from_millis(300);

/// A drain whose time is the test's.
struct Bench {
    drain: Drain,
    sink: Collected,
    now: Instant,
}

impl Bench {
    fn new(program: &Program) -> Self {
        let now = Instant::now();
        let drain = Drain::new(Arc::clone(&program.rings), &program.tables, FLUSH, |_| 0, now);
        Self { drain, sink: Collected::new(program), now }
    }

    fn poll_after(&mut self, elapsed: Duration) -> Poll {
        self.now += elapsed;
        self.drain.poll(&self.sink, &mut Scratch::default(), Orders::default(), self.now)
    }

    fn finish(mut self, program: &Program) -> Collected {
        program.exit();
        assert!(matches!(self.poll_after(2 * FLUSH), Poll::Done));
        self.sink
    }
}

#[test]
fn whole_subbufs_are_taken_at_once_and_the_rest_by_the_deadline() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let mut bench = Bench::new(&program);
    bench.poll_after(Duration::ZERO);
    program.emit(0..200);
    let Poll::Wait(wait) = bench.poll_after(Duration::ZERO) else { panic!("it is done") };
    assert_eq!(bench.sink.numbers(), Vec::from_iter(0..128));
    assert!(wait.until <= bench.now + 2 * FLUSH && !wait.doorbell.unwrap().has_rung());
    bench.poll_after(bench.drain.flushes.due - bench.now);
    assert_eq!(bench.sink.numbers(), Vec::from_iter(0..200));
}

#[test]
fn the_next_visit_comes_before_a_steady_writer_would_ring() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let (began, second) = (Instant::now(), Duration::from_secs(1));
    let mut forecast = Forecast::new(&program.rings, began);
    // One sub-buffer of the 16, and writers ring at four.
    program.emit(0..128);
    let visit = forecast.next_visit(&program.rings, began + second / 8);
    assert_eq!(visit, Some(began + 3 * second / 8));
    assert_eq!(forecast.next_visit(&program.rings, began + second), None);
}

#[test]
fn a_ring_of_two_subbufs_has_a_backlog_before_it_is_full_even_after_a_flush() {
    let program = Program::new(Mode::Discard, 8 << 10);
    let mut bench = Bench::new(&program);
    program.emit(0..30);
    bench.poll_after(2 * FLUSH);
    assert_eq!(bench.sink.numbers().len(), 30);
    let mut rings = (0..program.rings.count()).map(|index| program.rings.ring(index));
    let ring = rings.find(|ring| ring.head() > 0).unwrap();
    assert_eq!(ring.bytes(), 2 * ring.subbuf_bytes());
    assert!(ring.has_waking_backlog(ring.subbuf_bytes()));
}

#[test]
fn what_a_full_sink_refuses_stays_in_the_ring() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let mut bench = Bench::new(&program);
    bench.sink.is_full.store(true, Relaxed);
    program.emit(0..3000);
    program.exit();
    assert!(matches!(bench.poll_after(FLUSH), Poll::Wait(_)) && bench.drain.is_held_by_sink);
    bench.sink.is_full.store(false, Relaxed);
    let sink = bench.finish(&program);
    assert_eq!((sink.numbers(), sink.dropped()), (Vec::from_iter(0..2048), 3000 - 2048));
}

#[test]
fn a_hole_is_waited_for_and_then_given_up_and_counted() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let mut bench = Bench::new(&program);
    let slow = program.reserve().unwrap();
    program.emit(1..200);
    bench.poll_after(FLUSH);
    bench.poll_after(Duration::from_millis(50));
    assert_eq!(bench.sink.numbers(), [0; 0]);
    Program::commit(slow, 0);

    let _never_committed = program.reserve().unwrap();
    program.emit(200..400);
    (0..3).for_each(|_| _ = bench.poll_after(FLUSH));
    assert_eq!(bench.sink.numbers(), Vec::from_iter(0..400));
    assert_eq!(bench.finish(&program).dropped(), 1);
}

#[test]
fn a_void_reservation_holds_up_nothing_and_voiding_spares_what_is_committed_or_unclaimed() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let (mut bench, ring) = (Bench::new(&program), program.rings.ring(0));
    program.emit(0..1);
    let (position, left) = (ring.head(), program.reserve().unwrap());
    [0, position, ring.head()].into_iter().for_each(|at| ring.void(at, left.words.len()));
    program.emit(1..200);
    bench.poll_after(Duration::ZERO);
    assert_eq!(bench.sink.numbers(), Vec::from_iter(0..200));
    assert_eq!(bench.finish(&program).dropped(), 1);
}

#[test]
fn a_writer_that_comes_back_a_lap_late_puts_no_wrong_value_in_the_trace() {
    let program = Program::new(Mode::Discard, 64 << 10);
    let mut bench = Bench::new(&program);
    let late = program.reserve().unwrap();
    program.emit(1..2000);
    (0..3).for_each(|_| _ = bench.poll_after(FLUSH));
    program.emit(2000..2100);
    // Only its field has reached the ring when the consumer comes by.
    late.words[2].set(u64::MAX);
    bench.poll_after(FLUSH);
    Program::commit(late, u64::MAX);
    let sink = bench.finish(&program);
    assert_eq!(sink.numbers(), Vec::from_iter((1..2100).filter(|&number| number != 2048)));
    assert_eq!(sink.dropped(), 2);
    assert!(sink.has_gap("wrote over its rings") && sink.has_gap("had been reused"));
}

#[test]
fn an_idle_ring_gives_its_pages_back_and_then_holds_as_much_as_before() {
    const RING_BYTES: u64 = 4 << 20;
    const RING_EVENTS: u64 = RING_BYTES / 32;
    let program = Program::new(Mode::Discard, RING_BYTES);
    let (mut bench, at_rest, mut next) = (Bench::new(&program), program.allocated_bytes(), 0);
    // The head comes to rest in the first lap, and then at two places in later ones.
    for events in [RING_EVENTS / 3, RING_EVENTS * 15 / 16, RING_EVENTS * 15 / 16] {
        program.emit(next..next + events);
        next += events;
        bench.poll_after(FLUSH);
        assert!(program.allocated_bytes() > at_rest + RING_BYTES / 3);
        bench.poll_after(Duration::from_secs(3));
        assert!(program.allocated_bytes() < at_rest + RING_BYTES / 6);
    }
    let sink = bench.finish(&program);
    assert_eq!((sink.numbers(), sink.dropped()), (Vec::from_iter(0..next), 0));
}

#[test]
fn pages_are_released_under_a_running_writer_without_spoiling_an_event() {
    const EVENTS: u64 = 300_000;
    let program = Program::new(Mode::Discard, 64 << 10);
    let mut bench = Bench::new(&program);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for start in (0..EVENTS).step_by(100) {
                program.emit(start..start + 100);
                std::thread::yield_now();
            }
        });
        while !writer.is_finished() {
            // To the drain, a head that is where it was at the last poll has long been idle. Time
            // stands still while there is a hole, which would otherwise be given up.
            let is_clear =
                bench.drain.stalls.values().all(|it| it.head <= bench.drain.cursors[0].position);
            bench.poll_after(if is_clear { Duration::from_secs(3) } else { Duration::ZERO });
        }
    });
    let sink = bench.finish(&program);
    assert!(sink.numbers().is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(sink.numbers().len() as u64 + sink.dropped(), EVENTS);
    assert!(!sink.has_gap(""));
}
