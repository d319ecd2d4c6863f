//! Samples, counters and context switches, of real processes.

mod context;
mod names;
mod sampling;
mod stage;
mod symbols;
mod top;
