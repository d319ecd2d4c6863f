//! `enable-marker` and `disable-marker`.

use anyhow::Result;
use ust_abi::filter::Expr;
use ust_abi::spec::{Action, DEFAULT_NAME, Rule, Spec, State};
use ust_filter as filter;

use super::reached::Reached;
use super::split_trace;
use crate::plain::note;
use crate::selection::{Mentions, Selection};
use crate::words::{self, Misuse};

#[derive(Debug, clap::Args)]
pub struct Enable {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace [default: auto], then markers; `*` stands for any text
    #[arg(value_name = "[TRACE] MARKER", required = true)]
    words: Vec<String>,
    /// Keep only the hits for which EXPR holds. Markers that lack its fields pass
    #[arg(long, value_name = "EXPR", value_parser = filter::parse, allow_hyphen_values = true)]
    filter: Option<Expr>,
    /// Accept markers and fields that the process has yet to load
    #[arg(long)]
    pending: bool,
}

#[derive(Debug, clap::Args)]
pub struct Disable {
    /// The traced process, as `list-pids` shows it
    pid: u32,
    /// The trace [default: auto], then markers; `*` stands for any text
    #[arg(value_name = "[TRACE] MARKER", required = true)]
    words: Vec<String>,
}

fn reach(pid: u32, words: &[String]) -> Result<(Reached, Vec<String>)> {
    let (name, markers) = split_trace(words);
    let markers: Result<_, _> = markers.iter().map(|marker| words::marker(marker)).collect();
    Ok((Reached::new(pid, name)?, markers.map_err(Misuse)?))
}

impl Enable {
    pub fn run(self) -> Result<()> {
        let (reached, markers) = reach(self.pid, &self.words)?;
        let selection = Selection {
            markers,
            filter: self.filter,
            pending: self.pending,
            ..Selection::default()
        };
        // Starting the trace will reach the workers, and a marker may be only in those.
        let family = Reached::new(self.pid, &reached.name)?.with_descendants();
        selection.check_segments(
            &Mentions::default(),
            family.segments.iter(),
            &format!("process {}", self.pid),
        )?;
        reached.edit(|_, spec| {
            selection.rules().into_iter().for_each(|rule| spec.push_rule(rule));
            Ok(())
        })?;
        let asked = Spec { rules: selection.rules(), ..Spec::default() };
        for segment in &reached.segments {
            for reason in segment.reasons_for_silence(|site| asked.wants(site)) {
                note(format!("warning: {reason}"));
            }
        }
        Ok(())
    }
}

impl Disable {
    pub fn run(self) -> Result<()> {
        let (reached, markers) = reach(self.pid, &self.words)?;
        // A marker that was enabled as pending may never have come.
        let has_rule = |marker: &String| {
            reached
                .trace
                .iter()
                .flat_map(|trace| &trace.spec.rules)
                .any(|rule| rule.pattern == *marker)
        };
        let unruled = markers.iter().filter(|marker| !has_rule(marker)).cloned().collect();
        Selection { markers: unruled, ..Selection::default() }.check_segments(
            &Mentions::default(),
            reached.segments.iter(),
            &format!("process {}", self.pid),
        )?;
        if reached.trace.is_none() && reached.name == DEFAULT_NAME {
            return Ok(());
        }
        let uuid = reached.existing()?.uuid();
        reached.segments.iter().try_for_each(|segment| {
            segment.edit_by_uuid(uuid, |spec| {
                for spec in spec.iter_mut() {
                    markers
                        .iter()
                        .for_each(|marker| spec.push_rule(Rule::new(Action::Disable, marker)));
                }
                // Nothing is left of a trace that was only ever a list of markers.
                spec.take_if(|spec| {
                    spec.settings.state() == State::Declared
                        && spec.rules.is_empty()
                        && spec.channels.is_empty()
                });
            })
        })
    }
}
