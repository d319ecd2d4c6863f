//! `record --explain` and its readers, on programs with planted stalls.

mod corpus;
mod flight;
mod readers;
mod stage;
