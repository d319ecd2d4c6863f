//! One trace of a process, in all the segments that hold it.

use anyhow::{Context, Result};
use ust_abi::spec::Spec;
use ust_control::procfs;
use ust_control::{Segment, Trace, attach, segments_of};
use ust_filter::nearest;

use crate::record::options::new_spec;

/// A trace of a process, and the segments that a command on it reaches: the process's own, and
/// those of the children that have inherited the trace.
pub struct Reached {
    pub pid: u32,
    pub name: String,
    pub segments: Vec<Segment>,
    /// As the first of them holds it, if it exists.
    pub trace: Option<Trace>,
}

impl Reached {
    pub fn new(pid: u32, name: &str) -> Result<Self> {
        let mut segments = attach(pid)?;
        let trace = segments.iter().find_map(|segment| segment.trace_named(name));
        if let Some(trace) = &trace {
            let below = procfs::family([pid]).into_iter().skip(1).flat_map(segments_of);
            segments.extend(below.filter(|segment| segment.trace(trace.uuid()).is_some()));
        }
        Ok(Self { pid, name: name.to_owned(), segments, trace })
    }

    pub fn existing(&self) -> Result<&Trace> {
        self.trace.as_ref().with_context(|| {
            let names: Vec<_> = self
                .segments
                .iter()
                .flat_map(Segment::traces)
                .map(|trace| trace.spec.name)
                .collect();
            format!(
                "process {} has no trace {:?}{}",
                self.pid,
                self.name,
                nearest::hint(&self.name, names.iter().map(String::as_str))
            )
        })
    }

    /// Changes the trace everywhere, making it where it is not. If that fails anywhere, it is put
    /// back as it was.
    pub fn edit(&self, change: impl Fn(&Segment, &mut Spec) -> Result<()>) -> Result<Undo<'_>> {
        let mut model =
            self.trace.as_ref().map_or_else(|| new_spec(&self.name), |trace| trace.spec.clone());
        (model.settings.area, model.settings.first_lane) = (0, 0);
        let mut undo = Undo { name: &self.name, before: Vec::new() };
        for segment in &self.segments {
            let mut before = None;
            let edited = segment.edit(&self.name, |spec| {
                before = Some(spec.clone());
                change(segment, spec.get_or_insert_with(|| model.clone()))
            });
            undo.before.extend(before.map(|before| (segment, before)));
            if let Err(error) = edited {
                undo.run();
                return Err(error);
            }
        }
        Ok(undo)
    }

    pub fn pids(&self) -> Vec<u32> {
        let mut pids: Vec<_> = self.segments.iter().map(|segment| segment.pid).collect();
        pids.dedup();
        pids
    }
}

pub struct Undo<'a> {
    name: &'a str,
    before: Vec<(&'a Segment, Option<Spec>)>,
}

impl Undo<'_> {
    pub fn run(self) {
        for (segment, before) in self.before {
            // The failure that led here is the one to report.
            _ = segment.edit(self.name, |spec| {
                *spec = before;
                Ok(())
            });
        }
    }
}
