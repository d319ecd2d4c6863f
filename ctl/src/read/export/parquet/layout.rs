//! The columns of the tables, and how an event or a span fills them.

use std::sync::Arc;

use ust_abi::traceparent::TraceId;
use ust_analysis::Thread;
use ust_ctf::{Class, Event, Outcome, OwnedEvent, Role, Scalar, Type, Value};

use super::column::{Column, Shape};

/// Of one marker, among all its sites.
const MAX_FIELDS: usize = 1024;

const I32: Shape = Shape::Scalar(Scalar::I32);
const I64: Shape = Shape::Scalar(Scalar::I64);
const U64: Shape = Shape::Scalar(Scalar::U64);

/// Every table begins with these.
const PLACE: [(&str, Shape); 6] = [
    ("time", Shape::Time),
    ("wall_ns", I64),
    ("ts", I64),
    ("recording", Shape::Text),
    ("pid", I32),
    ("tid", I32),
];
const EVENT: [(&str, Shape); 5] = [
    ("cpu", I32),
    ("span", Shape::Text),
    ("span_id", U64),
    ("parent_id", U64),
    ("truncated", Shape::Scalar(Scalar::Bool)),
];
const SPAN: [(&str, Shape); 9] = [
    ("name", Shape::Text),
    ("state", Shape::Text),
    ("duration_ns", I64),
    ("end_tid", I32),
    ("span_id", U64),
    ("parent_id", U64),
    ("outcome", Shape::Text),
    ("trace_id", Shape::Text),
    ("caller_id", U64),
];
/// Engines make columns of these from the names of the folders.
const PARTITIONS: [&str; 2] = ["host", "date"];

fn columns(own: &[(&str, Shape)]) -> Vec<Column> {
    PLACE.iter().chain(own).map(|&(name, shape)| Column::new(name.to_owned(), shape)).collect()
}

/// When and where a row happened.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub wall_ns: i64,
    pub ts: u64,
    pub recording: &'a str,
    pub thread: Thread,
}

impl Place<'_> {
    /// Fills the first columns, and returns the rest.
    #[inline(always)]
    fn fill<'c>(&self, columns: &'c mut [Column]) -> &'c mut [Column] {
        let [time, wall_ns, ts, recording, pid, tid, rest @ ..] = columns else { return &mut [] };
        time.push_word(Some(self.wall_ns.div_euclid(1000) as u64));
        wall_ns.push_word(Some(self.wall_ns as u64));
        ts.push_word(Some(self.ts));
        recording.push_text(Some(self.recording));
        pid.push_word(Some(self.thread.process.pid.into()));
        tid.push_word(Some(self.thread.tid.into()));
        rest
    }
}

/// A row of the table of spans.
#[derive(Clone, Copy, Debug)]
pub struct SpanRow<'a> {
    pub name: &'a str,
    pub state: &'static str,
    pub duration_ns: Option<u64>,
    pub end_tid: Option<u32>,
    pub id: u64,
    pub parent_id: Option<u64>,
    pub outcome: Option<Outcome>,
    pub trace_id: Option<TraceId>,
    /// The span in another process whose request it continues.
    pub caller_id: Option<u64>,
}

impl SpanRow<'_> {
    pub fn columns() -> Vec<Column> {
        columns(&SPAN)
    }

    #[inline(always)]
    pub fn fill(&self, place: Place, columns: &mut [Column]) {
        let [name, state, duration, end_tid, id, parent, outcome, trace_id, caller] =
            place.fill(columns)
        else {
            return;
        };
        name.push_text(Some(self.name));
        state.push_text(Some(self.state));
        duration.push_word(self.duration_ns);
        end_tid.push_word(self.end_tid.map(u64::from));
        id.push_word(Some(self.id));
        parent.push_word(self.parent_id);
        outcome.push_text(self.outcome.map(Outcome::name));
        let digits = self.trace_id.map(TraceId::digits);
        trace_id.push_text(digits.as_ref().and_then(|it| str::from_utf8(it).ok()));
        caller.push_word(self.caller_id);
    }
}

/// The table of one marker: a column for each field and context value that any of its sites has.
#[derive(Debug, Default)]
pub struct MarkerLayout {
    /// The name in the trace, and the shape.
    fields: Vec<(String, Shape)>,
    /// For each class, the column of each of its values, and the columns that it leaves null.
    classes: Vec<(Arc<Class>, Vec<usize>, Vec<usize>)>,
}

impl MarkerLayout {
    pub fn new<'a>(classes: impl Iterator<Item = &'a Arc<Class>>) -> anyhow::Result<Self> {
        let mut layout = Self::default();
        for class in classes {
            let mut used = Vec::new();
            for field in values_of(class) {
                let fits = |at: &usize| layout.fields[*at] == field && !used.contains(at);
                used.push((0..layout.fields.len()).find(fits).unwrap_or_else(|| {
                    layout.fields.push(field);
                    layout.fields.len() - 1
                }));
            }
            anyhow::ensure!(
                layout.fields.len() <= MAX_FIELDS,
                "marker {:?} has more than {MAX_FIELDS} different fields, which is too many for a table",
                class.name
            );
            layout.classes.push((Arc::clone(class), used, Vec::new()));
        }
        for (_, used, unused) in &mut layout.classes {
            unused.extend((0..layout.fields.len()).filter(|at| !used.contains(at)));
        }
        Ok(layout)
    }

    pub fn columns(&self) -> Vec<Column> {
        let mut columns = columns(&EVENT);
        for (name, shape) in &self.fields {
            // Engines match names without regard to case.
            let is_taken = |name: &str| {
                let taken = columns.iter().map(Column::name).chain(PARTITIONS);
                taken.map(str::to_lowercase).any(|taken| taken == name.to_lowercase())
            };
            let is_ambiguous =
                self.fields.iter().any(|other| other.0 == *name && other.1 != *shape);
            let mut name =
                if is_ambiguous { format!("{name}_{}", shape.word()) } else { name.clone() };
            while name.is_empty() || is_taken(&name) {
                name.insert_str(0, "field_");
            }
            columns.push(Column::new(name, *shape));
        }
        columns
    }

    pub fn has_late_fields(&self) -> bool {
        self.classes.iter().any(|(class, ..)| class.role == Role::Late)
    }

    /// The columns of the event's fields, then of its context; and those that it leaves null.
    fn places(&self, event: &Event) -> Option<(&[usize], &[usize])> {
        let (_, used, unused) =
            self.classes.iter().find(|(class, ..)| Arc::ptr_eq(class, event.class))?;
        Some((used, unused))
    }

    /// A begin's row has its span's `late` fields too.
    #[inline(always)]
    pub fn fill(
        &self,
        event: &Event,
        late: &[OwnedEvent],
        parent_id: Option<u64>,
        place: Place,
        columns: &mut [Column],
    ) {
        let Some((used, unused)) = self.places(event) else { return };
        let [cpu, span, id, parent, truncated, fields @ ..] = place.fill(columns) else { return };
        cpu.push_word(event.cpu.map(u64::from));
        span.push_text(event.class.role.word());
        id.push_word(event.span_id());
        parent.push_word(parent_id);
        truncated
            .push_word(Some((event.class.truncated && event.truncated().next().is_some()).into()));
        let (of_fields, of_context) = used.split_at(stored_fields(event.class).len());
        if !of_context.is_empty() {
            let words = of_context.iter().zip(event.available_context());
            words.for_each(|(&at, (_, word))| fields[at].push_word(word));
        }
        if !late.is_empty() {
            return self.fill_with_late_fields(event, late, [of_fields, unused], fields);
        }
        let mut values = event.values();
        for &at in of_fields {
            fields[at].push_next(&mut values);
        }
        unused.iter().for_each(|&at| fields[at].push_null());
    }

    fn fill_with_late_fields(
        &self,
        begin: &Event,
        late: &[OwnedEvent],
        [used, unused]: [&[usize]; 2],
        fields: &mut [Column],
    ) {
        // By column, the latest last.
        let mut replaced = Vec::new();
        for late in late.iter().map(OwnedEvent::event) {
            let places = self.places(&late).map_or(&[][..], |it| it.0);
            replaced.extend(places.iter().zip(late.values()).map(|(&at, (_, value))| (at, value)));
        }
        let latest = |at, own| replaced.iter().rfind(|it| it.0 == at).map_or(own, |it| it.1);
        for (&at, (_, value)) in used.iter().zip(begin.values()) {
            fields[at].push(latest(at, value));
        }
        unused.iter().for_each(|&at| fields[at].push(latest(at, Value::Null)));
    }
}

/// An end's only field is its outcome, which the table of spans has.
fn stored_fields(class: &Class) -> &[ust_ctf::Field] {
    if class.role == Role::End { &[] } else { &class.fields }
}

/// The names and shapes of a class's fields, then of its context.
fn values_of(class: &Class) -> impl Iterator<Item = (String, Shape)> {
    let fields = stored_fields(class).iter().map(|field| {
        let shape = match field.ty {
            Type::Scalar(Scalar::Time) => Shape::Time,
            Type::Texts => Shape::Texts,
            Type::Scalar(scalar) => Shape::Scalar(scalar),
            Type::Text | Type::Enum(_) | Type::U128 | Type::I128 => Shape::Text,
            Type::List(scalar) => Shape::List(scalar),
        };
        (field.name.clone(), shape)
    });
    let context = class.context.iter().map(|name| format!("context_{}", name.replace('-', "_")));
    fields.chain(context.map(|name| (name, U64)))
}
