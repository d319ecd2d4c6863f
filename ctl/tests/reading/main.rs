//! The commands that read traces, run on traces whose every event the tests choose.

mod command;
mod ctf;
mod cut;
mod damage;
mod diff;
mod flame;
mod large;
mod limits;
mod memory;
mod parquet;
mod perfetto;
mod script;
mod slow;
mod stats;
mod view;
