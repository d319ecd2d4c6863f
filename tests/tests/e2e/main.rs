//! End-to-end tests, in one binary so that they share their builds.

mod account;
mod answers;
mod around;
mod builds;
mod clocks;
mod compressed;
mod control;
mod daemon;
mod docs;
mod families;
mod inside;
mod kills;
mod litter;
mod load;
mod memory;
mod rare;
mod record;
mod scale;
mod soak;
mod streams;
mod targets;
mod values;
