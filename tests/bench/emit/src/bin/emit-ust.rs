//! The workload for ust, and the floors that it is compared with.

use std::arch::x86_64::_rdtsc;
use std::hint::black_box;
use std::ops::Range;

use ust::{Field, Marker, MarkerError, trace_mark, trace_span};
use workload::{FAILING_EVERY, Job, Payload, TEXT};

fn main() -> Result<(), MarkerError> {
    let job = Job::from_arguments();
    let spare = |index| {
        let named = Marker::builder("spare", &format!("event{index}"));
        named.field("seq", u64::TYPE).field("value", u64::TYPE).build()
    };
    let _spares = (0..job.spare_markers).map(spare).collect::<Result<Vec<_>, _>>()?;
    let emit = match job.payload {
        Payload::Pair => pairs,
        Payload::Text => texts,
        Payload::Span => spans,
        Payload::Clock => clock_reads,
        Payload::Loop => bare_loop,
        Payload::MarkedLoop => marked_loop,
        Payload::Request => requests,
        Payload::Query => {
            workload::compare(job, queries, emit::unmarked_queries);
            return Ok(());
        }
    };
    workload::perform(job, emit);
    Ok(())
}

fn pairs(numbers: Range<u64>) {
    for seq in numbers {
        trace_mark!(bench, pair, seq, value = !seq);
    }
}

fn texts(numbers: Range<u64>) {
    let text = black_box(TEXT);
    for seq in numbers {
        trace_mark!(bench, text, seq, text);
    }
}

fn spans(numbers: Range<u64>) {
    for seq in numbers {
        let _span = trace_span!(bench, span, seq);
    }
}

fn requests(numbers: Range<u64>) {
    for seq in numbers {
        let request = trace_span!(bench, request, seq, route = "/item/{id}");
        {
            let _lookup = trace_span!(bench, lookup, seq);
            trace_mark!(bench, miss, seq);
        }
        {
            let _query = trace_span!(bench, query, seq);
            trace_mark!(bench, rows, rows = seq % 50);
        }
        trace_mark!(bench, reply, bytes = 512);
        ust::record!(request, status = if seq % FAILING_EVERY == 0 { 500_u16 } else { 200 });
    }
}

fn queries(numbers: Range<u64>) {
    emit::query_each(numbers, |seq, query| {
        let _span = trace_span!(bench, query, seq);
        query();
    });
}

fn clock_reads(numbers: Range<u64>) {
    for _ in numbers {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        black_box(unsafe { _rdtsc() });
    }
}

fn bare_loop(numbers: Range<u64>) {
    for seq in numbers {
        black_box(seq);
    }
}

fn marked_loop(numbers: Range<u64>) {
    for seq in numbers {
        trace_mark!(bench, off, seq, value = !seq);
        black_box(seq);
    }
}
