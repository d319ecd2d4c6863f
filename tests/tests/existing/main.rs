//! Code that was not written for ust: C and C++, `tracing`, USDT clients and unmodified binaries.

mod allocators;
mod c;
mod c_fields;
mod c_hazards;
mod c_spans;
mod calls;
mod checkers;
mod compile;
mod crashes;
mod habits;
mod install;
mod leaving;
mod linkers;
mod lttng;
mod preload;
mod printf;
mod released;
mod renamed;
mod state;
mod tracing;
mod usdt;
