//! Many threads at full speed.

use ust_tests::*;

#[test]
fn block_mode_records_ten_million_events_once_each_in_order() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t --mode block --block-timeout 1m --buffer-size 1M -- $SUBJECT ticks 8 1250000").ok().says(" 0 dropped");
        sandbox.trace("t").ticks_by_both_readers().assert_whole(8, 1_250_000);
    }
}

#[test]
fn a_tiny_ring_counts_all_that_it_drops() {
    for sandbox in Sandbox::both() {
        sandbox.ustctl("record -o t --buffer-size 8k -- $SUBJECT ticks 8 1250000").ok();
        let trace = sandbox.trace("t");
        let (events, dropped) = (trace.ticks_by_both_readers().count(), trace.count("dropped"));
        assert!(events > 0 && dropped > 0);
        assert_eq!(events + dropped, 10_000_000);
        assert_eq!(trace.babeltrace(), Babeltrace { events, dropped });
    }
}
