//! `view --tree`: each request with its spans indented, in the order in which the requests ended.

use std::io::{self, Write};

use foldhash::HashMap;
use ust_analysis::{Catalog, OwnedEvent, Spans};
use ust_ctf::{Event, LateFields, Outcome, Role};
use ust_requests::{Assembler, Request, Tracked, caller_of};

use crate::plain::Plain;
use crate::render::Lines;
use crate::render::style::{Ink, Palette};
use crate::render::units::Nanos;

/// Deeper spans are indented no further, and say how deep they are.
const MAX_INDENT: usize = 64;

pub struct Trees<'a> {
    assembler: Assembler,
    printer: Printer<'a>,
    now: u64,
}

struct Printer<'a> {
    catalog: &'a Catalog,
    palette: Palette,
    lines: Lines,
    late_fields: LateFields,
}

/// An instant or a span.
struct Node {
    /// Of a span, the begin with its late fields, or else the first event that the request has.
    event: OwnedEvent,
    duration_ns: Option<u64>,
    outcome: Outcome,
    /// The id of the span that it is within, or that has called it.
    above: Option<u64>,
}

impl<'a> Trees<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let palette = Palette::stdout();
        let printer = Printer {
            catalog,
            palette,
            lines: Lines::new(palette),
            late_fields: LateFields::default(),
        };
        Self { assembler: Assembler::default(), printer, now: 0 }
    }

    pub fn add(&mut self, event: &Event, tracked: &Tracked, out: &mut Vec<u8>) {
        let catalog = self.printer.catalog;
        if catalog.meaning(event).1.is_from_program() {
            self.now = catalog.wall_ns(event).max(0) as u64;
            self.assembler.add(event, &Tracked { matches: true, ..*tracked }, self.now);
            self.assembler.release(self.now, |request| self.printer.print(&request, out));
            if self.assembler.is_full() {
                self.assembler.make_room(|request| self.printer.print(&request, out));
            }
        }
    }

    /// Writes `text`, and then the requests that are left.
    pub fn finish(mut self, mut text: Vec<u8>, out: &mut impl Write) -> io::Result<()> {
        self.assembler.finish(self.now, |request| self.printer.print(&request, &mut text));
        out.write_all(&text)
    }
}

impl Printer<'_> {
    fn print(&mut self, request: &Request<'_>, out: &mut Vec<u8>) {
        let (nodes, places) = self.nodes(request);
        let Some(first) = nodes.first().map(|node| node.event.event()) else { return };
        let start = self.catalog.wall_ns(&first);
        let elapsed = start.saturating_sub(self.catalog.start_wall_ns()) as f64 / 1e9;
        let what = match request.trace_id {
            None if first.span_id().or(first.parent_id()).is_none() => "event".to_owned(),
            None => "request whose beginning is missing".to_owned(),
            Some(id) if request.is_new => format!("request {id}"),
            Some(id) => format!("more of request {id}"),
        };
        let heading = self.palette.paint(Ink::Bold, format_args!("{what} at {elapsed:.6}s"));
        out.extend_from_slice(format!("{heading}\n").as_bytes());

        let (mut children, mut tops) = (vec![Vec::new(); nodes.len()], Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            let above = node.above.and_then(|id| places.get(&id));
            above.map_or(&mut tops, |&above| &mut children[above]).push(at);
        }
        // Spans whose ids make a circle have no top, and are printed last.
        let mut is_printed = vec![false; nodes.len()];
        let mut pending =
            Vec::from_iter(tops.into_iter().chain(0..nodes.len()).rev().map(|at| (at, 1)));
        while let Some((at, depth)) = pending.pop() {
            if !std::mem::replace(&mut is_printed[at], true) {
                out.extend_from_slice(self.line(&nodes[at], depth, start).as_bytes());
                pending.extend(children[at].iter().rev().map(|&child| (child, depth + 1)));
            }
        }
    }

    /// In time order, with the place of each span by its id.
    fn nodes(&mut self, request: &Request<'_>) -> (Vec<Node>, HashMap<u64, usize>) {
        let (mut nodes, mut places) = (Vec::<Node>::new(), HashMap::default());
        let mut spans = Spans::default();
        for (event, ended) in request.events() {
            let duration_ns = ended.map(|it| it.duration_ns);
            let (thread, role) = (self.catalog.thread(&event), event.class.role);
            let above = match role {
                Role::Instant => spans.enclosing(thread, &event).map(|span| span.id),
                _ => caller_of(&event).map(|it| it.caller.get()).or(event.parent_id()),
            };
            match role {
                Role::Begin => _ = spans.begin(thread, &event, ()),
                Role::End => _ = spans.end(thread, &event),
                Role::Instant | Role::Late => {}
            }
            let at =
                event.span_id().map_or(nodes.len(), |id| *places.entry(id).or_insert(nodes.len()));
            if at == nodes.len() {
                nodes.push(Node {
                    event: OwnedEvent::new(&event),
                    duration_ns,
                    outcome: Outcome::Ok,
                    above,
                });
            } else if role == Role::Late {
                self.late_fields.add(&mut nodes[at].event, &event);
            }
            let node = &mut nodes[at];
            (node.outcome, node.duration_ns) =
                (node.outcome.after(&event), duration_ns.or(node.duration_ns));
        }
        (nodes, places)
    }

    fn line(&mut self, node: &Node, depth: usize, start_wall_ns: i64) -> String {
        let (event, catalog, palette) = (node.event.event(), self.catalog, self.palette);
        let mut line = format!("{:1$}", "", 2 * depth.min(MAX_INDENT));
        if depth > MAX_INDENT {
            line += &format!("(depth {depth}) ");
        }
        line += &self.lines.message(&event);
        let took = node.duration_ns.map(|ns| Nanos(ns).to_string());
        let state = match event.class.role {
            Role::Instant => None,
            Role::Begin => Some(took.unwrap_or_else(|| "no end".to_owned())),
            Role::End | Role::Late => {
                Some(took.map_or("no begin".to_owned(), |it| it + ", begun earlier"))
            }
        };
        let outcome = Some(node.outcome).filter(|&outcome| outcome != Outcome::Ok);
        let outcome = outcome.map(|it| format!(" {}", palette.paint(Ink::Alert, it.name())));
        line.extend(state.map(|state| format!("  [{state}{}]", outcome.unwrap_or_default())));

        let thread = catalog.thread(&event);
        let offset = Nanos(catalog.wall_ns(&event).saturating_sub(start_wall_ns).max(0) as u64);
        let mut names = Vec::from_iter(
            [catalog.process_name(thread.process), catalog.thread_name(thread)]
                .into_iter()
                .flatten(),
        );
        names.dedup();
        let mut place = format!("+{offset} in {}/{}", event.pid, event.tid);
        if !names.is_empty() {
            place += &format!(" ({})", names.join("/"));
        }
        if catalog.has_many_hosts() {
            place += &format!(" on {}", catalog.header(thread.process).host);
        }
        format!("{line}  {}\n", palette.paint(Ink::Faint, Plain(&place)))
    }
}
