//! The commands that read traces, run on traces whose every event the tests choose.

mod command;
mod script;
mod stats;
mod view;
