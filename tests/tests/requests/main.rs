//! Requests as wholes: their outcomes, their way through processes, and what is kept and sent of them.

mod fields;
mod keeping;
mod otlp;
mod reading;

use std::collections::BTreeSet;

use ust_tests::{Ran, Run, Sandbox, Value, built};

/// The events of one of the subject's requests.
const EVENTS: u64 = 15;
const PLANTS: &str = "slow:40 slow:140 slow:240 fail:7 fail:8 hide:100";

/// Records 300 requests through three processes to `all`.
fn record_chain(sandbox: &Sandbox, options: &str) -> Ran {
    sandbox
        .ustctl(&format!("record -o all --mode block {options} -- $SUBJECT front 300 {PLANTS}"))
        .ok()
}

fn ids(events: &[Value]) -> BTreeSet<u64> {
    events.iter().filter_map(|event| event["fields"]["id"].as_u64()).collect()
}

fn named<'a>(entries: &'a Value, name: &str) -> &'a Value {
    let found = entries.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {entries}"))
}

/// Runs a Python program that has the readers, and takes what it prints for JSON.
fn python(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Value {
    let mut command = sandbox.command(built::tools().join("venv/bin/python"));
    command.args(["-c", program]).args(arguments).run().json()
}
