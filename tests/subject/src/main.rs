//! The program that the end-to-end tests trace.
//!
//! It runs the steps on its command line, which `,` separates. With none, it runs each line of its
//! stdin as a step, and answers each with a line.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "it makes plain libc calls, as a C test would"
)]

mod awkward;
mod confine;
mod family;
mod random;
mod requests;
mod spans;
mod ticks;
mod values;

use std::io::BufRead;
use std::time::Duration;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    ticks::start_again();
    if words.is_empty() {
        serve();
    }
    for words in words.split(|word| word == ",").filter(|words| !words.is_empty()) {
        step(&words.join(" "));
    }
}

fn serve() {
    for line in std::io::stdin().lock().lines() {
        println!("{}", step(&line.unwrap()));
    }
}

/// A step that takes other steps separates them with ` + `. Where one of those takes steps in turn,
/// it separates its own with ` ++ `.
fn steps(words: &[&str]) {
    let unnested = |words: &[&str]| words.join(" ").replace(" ++ ", " + ");
    words
        .split(|&word| word == "+")
        .filter(|words| !words.is_empty())
        .for_each(|words| drop(step(&unnested(words))));
}

fn step(line: &str) -> String {
    let words: Vec<&str> = line.split(' ').collect();
    let number = |at: usize| words[at].parse::<u64>().unwrap();
    match words[0] {
        "pid" => return std::process::id().to_string(),
        "print" => println!("{}", step(&words[1..].join(" "))),
        "serve" => serve(),
        "sleep" => std::thread::sleep(Duration::from_millis(number(1))),
        "exit" => std::process::exit(number(1) as i32),
        "raise" => _ = unsafe { libc::raise(number(1) as i32) },
        "segfault" => unsafe { std::ptr::dangling_mut::<u8>().write_volatile(0) },
        "repeat" => (0..number(1)).for_each(|_| steps(&words[2..])),

        "ticks" => ticks::emit(number(1), number(2)),
        "tocks" => ticks::tocks(number(1)),
        "spin" => ticks::spin(number(1), words.get(2).map_or(0, |_| number(2))),
        "halt" => ticks::halt(),
        "emitted" => return ticks::emitted().to_string(),
        "ledger" => ticks::keep_ledger(words[1]),
        "stamp" => ticks::stamp(),
        "await-enabled" => ticks::await_enabled(),
        "enabled" => return ust::enabled!(test, tick).to_string(),

        "types" => values::types(),
        "extremes" => values::extremes(),
        "names" => values::names(),
        "lengths" => values::lengths(),
        "many" => return values::many(number(1)),
        "random" => random::emit(number(1), words[2]),

        "spans" => spans::shapes(),
        "futures" => spans::futures(),
        "requests" => spans::requests(number(1), &(2..words.len()).map(number).collect::<Vec<_>>()),
        "hold" => spans::hold(),
        "let-go" => spans::let_go(),
        "within" => spans::within(|| steps(&words[1..])),

        "front" => return requests::front(number(1), &words[2..]),
        "middle" => requests::middle(),
        "back" => requests::back(),
        "outcomes" => requests::outcomes(),
        "natural" => requests::natural_types(),
        "secrets" => requests::secrets(),
        "continue" => return requests::continue_from(words.get(1).unwrap_or(&"")),
        "flood" => requests::flood(number(1)),

        "edges" => awkward::edges(),
        "signals" => return awkward::signals(number(1)).to_string(),
        "reenter" => awkward::reenter(),
        "frugal" => awkward::frugal(|| steps(&words[1..])),
        "dlopen" => return awkward::load_and_unload(words[1], number(2)),
        "load" => awkward::load(words[1]),

        "fork" | "_Fork" | "clone" => {
            return family::child(words[0], || steps(&words[1..])).to_string();
        }
        "reap" => family::reap(),
        "outwait" => family::outwait(),
        "daemonize" => family::daemonize(),
        "leave-main" => family::leave_main(serve),
        "outlive-probe" => family::outlive_probe(),
        "become" => family::become_program(words[1]),
        "exec" => family::exec(&words[1..]),
        "spawn" => family::spawn(&words[1..]),
        "close-all" => family::close_all(),
        "open" => return family::open(words[1], number(2)).to_string(),

        "unshare-time" => confine::unshare_time(words[1]),
        "enter-time" => confine::enter_time(),
        "pin" => confine::pin(number(1)),
        "deny" => confine::deny(number(1)),
        "pthreads" => confine::use_pthreads(words.get(1) == Some(&"probed")),
        "no-calls" => confine::tick_without_system_calls(),
        "errno" => confine::tick_keeping_errno(number(1)),
        "withdraw" => return confine::withdraw(words[1]),
        other => panic!("no step {other:?}"),
    }
    "done".to_owned()
}
