//! The workload for LTTng-UST. The loops are in `c/lttng.c`.

use std::ffi::{CString, c_char};
use std::ops::Range;

use workload::{Job, Payload, TEXT};

unsafe extern "C" {
    safe fn emit_pairs(first: u64, end: u64);
    safe fn emit_entry(seq: u64);
    safe fn emit_exit(seq: u64);
    fn emit_texts(first: u64, end: u64, text: *const u8, length: u16);
    fn add_spare_events(names: *const *mut c_char, count: usize) -> bool;
}

fn main() {
    let job = Job::from_arguments();
    if job.spare_markers > 0 {
        let name = |index| CString::new(format!("event{index}")).expect("no NUL").into_raw();
        let names: Vec<_> = (0..job.spare_markers).map(name).collect();
        // SAFETY: this is the only call, and the names are C strings that are never freed.
        assert!(unsafe { add_spare_events(names.as_ptr(), names.len()) });
    }
    let emit = match job.payload {
        Payload::Pair => pairs,
        Payload::Text => texts,
        Payload::Query => return workload::compare(job, queries, emit::unmarked_queries),
        other => panic!("LTTng is not measured with {other:?}"),
    };
    workload::perform(job, emit);
}

fn pairs(numbers: Range<u64>) {
    emit_pairs(numbers.start, numbers.end);
}

fn queries(numbers: Range<u64>) {
    emit::query_each(numbers, |seq, query| {
        emit_entry(seq);
        query();
        emit_exit(seq);
    });
}

fn texts(numbers: Range<u64>) {
    // SAFETY: the pointer and the length are those of a static string.
    unsafe { emit_texts(numbers.start, numbers.end, TEXT.as_ptr(), TEXT.len() as u16) }
}
