//! End-to-end tests, in one binary so that they share their builds.

mod answers;
mod load;
