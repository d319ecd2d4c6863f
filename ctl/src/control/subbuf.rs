//! The sub-buffers of a channel's rings.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use ust_abi::limits;
use ust_abi::spec::{DEFAULT_NAME, Shape};
use ust_filter::nearest;

use super::reached::Reached;
use super::split_trace;
use crate::plain::note;
use crate::record::options::{new_spec, reshape};
use crate::words::{self, Misuse};

#[derive(Clone, Copy, Debug)]
pub enum Dimension {
    Size,
    Number,
}

impl Dimension {
    fn of(self, shape: Shape) -> u32 {
        match self {
            Self::Size => shape.subbuf_bytes,
            Self::Number => shape.subbufs,
        }
    }

    fn set(self, shape: Shape, value: u64) -> Result<Shape> {
        match self {
            Self::Size => reshape(shape, Some(value), None),
            Self::Number => reshape(shape, None, Some(value)),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Set {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace [default: auto], then the channel and the value
    #[arg(value_name = "[TRACE] CHANNEL/N", required = true, num_args = 1..=2)]
    words: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Get {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace [default: auto], then the channel
    #[arg(value_name = "[TRACE] CHANNEL", required = true, num_args = 1..=2)]
    words: Vec<String>,
}

/// Splits `[TRACE] WORD` into the trace's name and the word.
fn last_word(words: &[String]) -> Result<(&str, &str)> {
    match split_trace(words) {
        (name, [word]) => Ok((name, word)),
        _ => bail!(Misuse(words::TRACE_RULE.to_owned())),
    }
}

fn reach(pid: u32, name: &str, channel: &str) -> Result<Reached> {
    let reached = Reached::new(pid, name)?;
    let catalogs: Vec<_> = reached.segments.iter().map(|segment| segment.catalog()).collect();
    let channels =
        || catalogs.iter().flat_map(|catalog| catalog.sites()).map(|(_, site)| site.channel());
    ensure!(
        channels().any(|known| known == channel),
        "process {pid} has no channel {channel:?}{}",
        nearest::hint(channel, channels())
    );
    Ok(reached)
}

impl Set {
    pub fn run(self, dimension: Dimension) -> Result<()> {
        let (name, word) = last_word(&self.words)?;
        let (channel, value) = word
            .split_once('/')
            .ok_or_else(|| Misuse("expected CHANNEL/N, as in db/4096".to_owned()))?;
        let value = words::size(value).map_err(Misuse)?;
        let raised = dimension.of(dimension.set(Shape::of_ring(0), value)?);
        reach(self.pid, name, channel)?.edit(|_, spec| {
            ensure!(
                spec.settings.area == 0,
                "trace {name:?} has its rings already; destroy it first"
            );
            if spec.lane_of(channel) == 0 {
                ensure!(
                    spec.channels.len() + 1 < limits::LANES,
                    "at most {} channels of a trace have rings of their own",
                    limits::LANES - 1
                );
                spec.channels.push(channel.to_owned());
                spec.settings.lane_count = spec.channels.len() as u8 + 1;
                spec.settings.lanes[spec.channels.len()] = spec.settings.lanes[0];
            }
            let lane = spec.lane_of(channel);
            spec.settings.lanes[lane] = dimension.set(spec.settings.lanes[lane], value)?;
            Ok(())
        })?;
        if u64::from(raised) != value {
            note(format!("{value} is raised to {raised}"));
        }
        Ok(())
    }
}

impl Get {
    pub fn run(self, dimension: Dimension) -> Result<()> {
        let (name, channel) = last_word(&self.words)?;
        let reached = reach(self.pid, name, channel)?;
        let spec = if reached.trace.is_none() && name == DEFAULT_NAME {
            new_spec(name)
        } else {
            reached.existing()?.spec.clone()
        };
        Ok(writeln!(io::stdout(), "{}", dimension.of(spec.settings.lanes[spec.lane_of(channel)]))?)
    }
}
