//! Sums a trace by stack, for a flame graph.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ust_requests::{Kind, ProcessKey, Spans};

use crate::catalog::{Catalog, MarkerId};
use crate::limits::{FOLDED_FRAMES, Passed};
use crate::scan::Scan;
use crate::stack::{self, stack_of};
use crate::weighing::{Basis, Scale, UNSEEN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Samples,
    /// Of a span's time outside its children.
    Nanoseconds,
    NanosecondsBlocked,
}

#[derive(Debug)]
pub struct Folded {
    pub unit: Unit,
    /// Each stack begins with its process's name. Frames past [`FOLDED_FRAMES`] are left out, so
    /// their weight goes to the last one that is kept.
    pub stacks: BTreeMap<Vec<Rc<str>>, u64>,
    /// Spans whose own time is in no stack, since they have no end.
    pub unfinished: u64,
    /// The stacks share one copy of each name.
    names: HashSet<Rc<str>>,
}

impl Folded {
    /// Call stacks, or the nested spans of a trace that has no samples.
    pub fn of(scan: &mut Scan, basis: Basis) -> Self {
        match basis {
            Basis::BlockedTime => Self::of_stacks(scan, basis, Unit::NanosecondsBlocked),
            Basis::Samples if scan.catalog().has(Kind::Sample) => {
                Self::of_stacks(scan, basis, Unit::Samples)
            }
            Basis::Samples => Self::of_spans(scan),
        }
    }

    fn new(unit: Unit) -> Self {
        Self { unit, stacks: BTreeMap::new(), unfinished: 0, names: HashSet::default() }
    }

    fn of_stacks(scan: &mut Scan, basis: Basis, unit: Unit) -> Self {
        let (catalog, mut scale) = (scan.catalog(), Scale::new(basis, Vec::new()));
        let mut counts = HashMap::<(ProcessKey, usize, Vec<u32>), u64>::default();
        scan.pass(|event| {
            let thread = catalog.thread(event);
            if let Some(weight) = scale.weigh(catalog.meaning(event).1, thread, event) {
                let sum = counts
                    .entry((thread.process, event.trace, stack_of(event).collect()))
                    .or_default();
                *sum = sum.saturating_add(weight);
            }
        });
        let mut folded = Self::new(unit);
        for (process, ns) in scale.finish() {
            folded.add(&catalog, process, [UNSEEN].into_iter(), ns);
        }
        for ((process, trace, stack), count) in counts {
            let functions = |id| stack::functions(&catalog.journals()[trace], Some(id));
            let mut frames = stack.into_iter().flat_map(functions).rev();
            folded.add(&catalog, process, frames.by_ref().take(FOLDED_FRAMES), count);
            scan.note_limit(frames.next().map(|_| Passed::FoldedFrames));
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
                let own = &mut tree.nodes[branch].own_ns;
                *own = own.saturating_add(ns.saturating_sub(in_children));
                if let Some((_, siblings)) = span.parent.and_then(|key| spans.data_mut(key)) {
                    *siblings = siblings.saturating_add(ns);
                }
            }
        });
        scan.note_open_spans(&spans);
        scan.note_limit(tree.limit_passed);
        let unfinished = spans.iter().count() as u64;
        let mut folded = Self { unfinished, ..Self::new(Unit::Nanoseconds) };
        for &Node { branch, own_ns, .. } in tree.nodes.iter().filter(|node| node.own_ns > 0) {
            let up = |branch: &Branch| branch.parent.map(|parent| tree.nodes[parent].branch);
            let path: Vec<_> = std::iter::successors(Some(branch), up).collect();
            let frames = path.iter().rev().map(|branch| catalog.name(branch.marker));
            folded.add(&catalog, branch.process, frames, own_ns);
        }
        folded
    }

    fn add(
        &mut self,
        catalog: &Catalog,
        process: ProcessKey,
        frames: impl Iterator<Item = impl AsRef<str>>,
        weight: u64,
    ) {
        let root = catalog.process_name(process).map_or(format!("pid {}", process.pid), From::from);
        let mut stack = vec![self.intern(&root)];
        stack.extend(frames.map(|name| self.intern(name.as_ref())));
        let sum = self.stacks.entry(stack).or_default();
        *sum = sum.saturating_add(weight);
    }

    fn intern(&mut self, name: &str) -> Rc<str> {
        if let Some(known) = self.names.get(name) {
            return Rc::clone(known);
        }
        let name = Rc::from(name);
        self.names.insert(Rc::clone(&name));
        name
    }
}

/// A span's name, under the branch of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Branch {
    process: ProcessKey,
    parent: Option<usize>,
    marker: MarkerId,
}

#[derive(Debug)]
struct Node {
    branch: Branch,
    /// How many names lead to it, counting its own.
    depth: usize,
    own_ns: u64,
}

/// Every nesting of span names that was seen, with its own time.
#[derive(Debug, Default)]
struct Tree {
    nodes: Vec<Node>,
    indices: HashMap<Branch, usize>,
    limit_passed: Option<Passed>,
}

impl Tree {
    fn branch(&mut self, process: ProcessKey, parent: Option<usize>, marker: MarkerId) -> usize {
        let depth = parent.map_or(0, |parent| self.nodes[parent].depth) + 1;
        if let Some(deepest) = parent.filter(|_| depth > FOLDED_FRAMES) {
            self.limit_passed = Some(Passed::FoldedFrames);
            return deepest;
        }
        let branch = Branch { process, parent, marker };
        *self.indices.entry(branch).or_insert_with(|| {
            self.nodes.push(Node { branch, depth, own_ns: 0 });
            self.nodes.len() - 1
        })
    }
}
