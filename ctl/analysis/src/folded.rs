//! Sums a trace by stack, for a flame graph.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::catalog::{Catalog, Kind, MarkerId, ProcessKey};
use crate::profile::stack_of;
use crate::samples;
use crate::scan::Scan;
use crate::spans::Spans;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Samples,
    /// Of a span's time outside its children.
    Nanoseconds,
}

#[derive(Debug)]
pub struct Folded {
    pub unit: Unit,
    /// Each stack begins with its process's name.
    pub stacks: BTreeMap<Vec<String>, u64>,
}

impl Folded {
    /// The samples' call stacks, or the nested spans of a trace that has no samples.
    pub fn of(scan: &mut Scan) -> Self {
        if scan.catalog().has(Kind::Sample) { Self::of_samples(scan) } else { Self::of_spans(scan) }
    }

    fn of_samples(scan: &mut Scan) -> Self {
        let catalog = scan.catalog();
        let mut counts = HashMap::<(ProcessKey, usize, Vec<u32>), u64>::default();
        scan.pass(|event| {
            if catalog.meaning(event).1 == Kind::Sample {
                let stack = stack_of(event).collect();
                *counts.entry((catalog.thread(event).process, event.trace, stack)).or_default() +=
                    1;
            }
        });
        let mut folded = Self { unit: Unit::Samples, stacks: BTreeMap::new() };
        for ((process, trace, stack), count) in counts {
            let functions = |id| samples::functions(&catalog.journals()[trace], Some(id));
            let frames = stack.into_iter().flat_map(functions).rev();
            folded.add(&catalog, process, frames.map(String::from), count);
        }
        folded
    }

    fn of_spans(scan: &mut Scan) -> Self {
        let catalog = scan.catalog();
        let mut tree = Tree::default();
        // Each open span's branch, and the time of its children so far.
        let mut spans = Spans::<(usize, u64)>::default();
        scan.pass(|event| {
            let ((marker, kind), thread) = (catalog.meaning(event), catalog.thread(event));
            if kind == Kind::Begin {
                let parent = spans.enclosing(thread, event).and_then(|key| spans.get(key));
                let branch = tree.branch(thread.process, parent.map(|span| span.data.0), marker);
                spans.begin(thread, event, (branch, 0));
            } else if kind == Kind::End
                && let Some(span) = spans.end(thread, event)
            {
                let (ns, (branch, in_children)) = (span.duration_until(event.ts), span.data);
                let own = &mut tree.branches[branch].1;
                *own = own.saturating_add(ns.saturating_sub(in_children));
                if let Some((_, siblings)) = span.parent.and_then(|key| spans.data_mut(key)) {
                    *siblings = siblings.saturating_add(ns);
                }
            }
        });
        let mut folded = Self { unit: Unit::Nanoseconds, stacks: BTreeMap::new() };
        for &(branch, ns) in tree.branches.iter().filter(|branch| branch.1 > 0) {
            let up = |branch: &Branch| branch.parent.map(|parent| tree.branches[parent].0);
            let path: Vec<_> = std::iter::successors(Some(branch), up).collect();
            let frames = path.iter().rev().map(|branch| catalog.name(branch.marker).to_owned());
            folded.add(&catalog, branch.process, frames, ns);
        }
        folded
    }

    fn add(
        &mut self,
        catalog: &Catalog,
        process: ProcessKey,
        frames: impl Iterator<Item = String>,
        weight: u64,
    ) {
        let root = catalog.process_name(process).map_or(format!("pid {}", process.pid), From::from);
        let sum = self.stacks.entry([root].into_iter().chain(frames).collect()).or_default();
        *sum = sum.saturating_add(weight);
    }
}

/// A span's name, under the branch of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Branch {
    process: ProcessKey,
    parent: Option<usize>,
    marker: MarkerId,
}

/// Every nesting of span names that was seen, with its own time.
#[derive(Debug, Default)]
struct Tree {
    branches: Vec<(Branch, u64)>,
    indices: HashMap<Branch, usize>,
}

impl Tree {
    fn branch(&mut self, process: ProcessKey, parent: Option<usize>, marker: MarkerId) -> usize {
        let branch = Branch { process, parent, marker };
        *self.indices.entry(branch).or_insert_with(|| {
            self.branches.push((branch, 0));
            self.branches.len() - 1
        })
    }
}
