//! Dumps its own flight recorder from a panic hook, to the path that it is given.

use ust::{FlightRecorder, trace_mark, trace_span, trace_state};

fn main() {
    let path = std::env::args().nth(1).unwrap();
    trace_state!(app, config, name = "primary", size = 16);
    let recorder = FlightRecorder::builder("app/*").exclude("app/noise").start().unwrap();
    std::panic::set_hook(Box::new(move |_| {
        if let Err(error) = recorder.dump(&path) {
            eprintln!("{error}");
        }
    }));
    let _request = trace_span!(app, request, id = 7);
    trace_mark!(app, noise);
    trace_mark!(other, unasked);
    trace_mark!(app, last, words = "about to fail");
    panic!();
}
