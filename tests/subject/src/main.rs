//! The program that the end-to-end tests trace.
//!
//! It runs the steps on its command line, which `,` separates. With none, it runs each line of its
//! stdin as a step, and answers each with a line.

mod ticks;

use std::io::BufRead;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if words.is_empty() {
        std::io::stdin().lock().lines().for_each(|line| println!("{}", step(&line.unwrap())));
    }
    words
        .split(|word| word == ",")
        .filter(|words| !words.is_empty())
        .for_each(|words| drop(step(&words.join(" "))));
}

fn step(line: &str) -> String {
    let words: Vec<&str> = line.split(' ').collect();
    let number = |at: usize| words[at].parse::<u64>().unwrap();
    match words[0] {
        "pid" => return std::process::id().to_string(),
        "ticks" => ticks::emit(number(1), number(2)),
        other => panic!("no step {other:?}"),
    }
    "done".to_owned()
}
