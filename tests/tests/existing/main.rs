//! Code that was not written for ust: C and C++, `tracing`, USDT clients and unmodified binaries.

mod c;
mod c_fields;
mod c_hazards;
mod c_spans;
mod checkers;
mod compile;
mod habits;
mod install;
mod leaving;
mod linkers;
mod lttng;
mod preload;
mod printf;
mod released;
mod renamed;
mod tracing;
mod usdt;
