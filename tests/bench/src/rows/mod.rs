//! The rows of the table. Each function's comment gives its method.

mod at_work;
mod control;
mod drain;
mod event;
mod explain;
mod footprint;
mod read;
mod scale;

use anyhow::Result;

use crate::bench::Bench;
use crate::table::Line;

/// A name to type, and what measures it.
pub type Row = (&'static str, fn(&Bench) -> Result<Vec<Line>>);

pub const ROWS: &[Row] = &[
    ("between", at_work::between),
    ("sqlite", at_work::sqlite),
    ("off", event::off),
    ("event", event::pair),
    ("string", event::string),
    ("portable", event::portable),
    ("c", event::c_marker),
    ("drop-in", event::drop_in),
    ("perfetto", event::perfetto),
    ("tracing", event::tracing),
    ("ust-tracing", event::through_tracing),
    ("span", event::span),
    ("filtered", event::filtered),
    ("dropped", event::dropped),
    ("threads", event::threads),
    ("tail", drain::tail),
    ("tmpfs", drain::tmpfs),
    ("disk", drain::disk),
    ("steady", drain::steady),
    ("where", drain::keeping),
    ("bytes", drain::bytes),
    ("compress", drain::compress),
    ("idle-program", footprint::idle_program),
    ("fork", footprint::fork),
    ("enable", control::enable),
    ("idle-trace", control::idle_trace),
    ("explain", explain::shop),
    ("stats", read::stats),
    ("view", read::view),
    ("moment", read::moment),
    ("parquet", read::parquet),
    ("growth", read::growth),
    ("many-idle", scale::many_idle),
    ("many-busy", scale::many_busy),
    ("many-markers", scale::many_markers),
    ("idle-rings", scale::idle_rings),
];
