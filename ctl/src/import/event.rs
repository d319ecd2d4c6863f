//! Gives a foreign event the shape of ours: a marker's name, a thread, and a flat list of fields.

use foldhash::HashMap;
use serde_json::{Value, json};
use ust_abi::{catalog, format, limits, lttng};
use ust_ctf::{Class, ClassId, Classes, Packet, Type};

use super::babeltrace::{Content, Event, Field};

/// LTTng writes this level for a tracepoint that has none.
const DEFAULT_LOG_LEVEL: u32 = 13;

/// Where an event happened, as far as its context says.
#[derive(Default)]
pub struct Place<'a> {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub thread_name: Option<&'a [u8]>,
}

pub struct Flat<'a> {
    pub place: Place<'a>,
    /// The payload's fields, then the context's. A structure gives way to its members.
    leaves: Vec<Leaf<'a>>,
}

struct Leaf<'a> {
    /// Empty, or the names of the structures around it, each with a dot after it.
    prefix: String,
    name: &'a [u8],
    field: Field<'a>,
}

impl Leaf<'_> {
    fn path(&self) -> String {
        format!("{}{}", self.prefix, String::from_utf8_lossy(self.name))
    }
}

fn id_in(field: Field<'_>) -> Option<u32> {
    match field.content() {
        Content::Unsigned(id) => id.try_into().ok(),
        Content::Signed(id) => id.try_into().ok(),
        _ => None,
    }
}

impl<'a> Flat<'a> {
    pub fn new(event: &Event<'a>) -> Self {
        let mut flat = Self { place: Place::default(), leaves: Vec::new() };
        event.payload().into_iter().for_each(|payload| flat.add_members("", payload));
        let contexts = Vec::from_iter(event.contexts().flat_map(Field::members));
        let packet = Vec::from_iter(event.packet_context().into_iter().flat_map(Field::members));
        // A kernel's trace may have both kinds of id, and only those without the `v` are unique.
        let find = |names: &[&[u8]]| {
            names
                .iter()
                .find_map(|&name| contexts.iter().chain(&packet).find(|it| it.0 == name).copied())
        };
        let id = |names| find(names).and_then(|(name, field)| Some((name, id_in(field)?))).unzip();
        let [(pid_name, pid), (tid_name, tid), (cpu_name, cpu)] =
            [&[&b"pid"[..], b"vpid"][..], &[b"tid", b"vtid"], &[b"cpu_id"]].map(id);
        flat.place = Place { pid, tid, cpu, thread_name: None };
        for &(name, field) in &contexts {
            match field.content() {
                Content::Text(text) if name == b"procname" => flat.place.thread_name = Some(text),
                _ if [pid_name, tid_name, cpu_name].contains(&Some(name)) => {}
                _ => flat.add("", name, field),
            }
        }
        flat
    }

    fn add_members(&mut self, prefix: &str, structure: Field<'a>) {
        let mut members = structure.members().peekable();
        while let Some((name, field)) = members.next() {
            // LTTng puts `_x_length` before a sequence `x`. Our lists and strings know their length.
            let counted = name.strip_prefix(b"_").and_then(|name| name.strip_suffix(b"_length"));
            if counted.is_none() || counted != members.peek().map(|next| next.0) {
                self.add(prefix, name, field);
            }
        }
    }

    fn add(&mut self, prefix: &str, name: &'a [u8], field: Field<'a>) {
        let leaf = Leaf { prefix: prefix.to_owned(), name, field };
        match field.content() {
            Content::Structure => self.add_members(&format!("{}.", leaf.path()), field),
            _ => self.leaves.push(leaf),
        }
    }

    /// Those that are fields, and those that share the last field because there are too many.
    fn split(&self) -> (&[Leaf<'a>], &[Leaf<'a>]) {
        self.leaves.split_at(if self.leaves.len() > limits::FIELDS {
            limits::FIELDS - 1
        } else {
            self.leaves.len()
        })
    }

    fn class(&self, event: &Event<'_>) -> Class {
        let ((own, more), mut fields) = (self.split(), Vec::<ust_ctf::Field>::new());
        let own = own.iter().map(|leaf| (leaf.path(), leaf.field.class.our_type()));
        for (name, ty) in own.chain(more.first().map(|_| ("more".to_owned(), None))) {
            let name = format::unique_name(&name, |name| fields.iter().any(|it| it.name == name));
            fields.push(ust_ctf::Field::new(name, ty.unwrap_or(Type::Text)));
        }
        let level = event.log_level().filter(|&level| level != DEFAULT_LOG_LEVEL);
        let level =
            level.map(|level| catalog::LEVELS[usize::from(lttng::level(level)) - 1].to_owned());
        Class { name: marker_name(event), fields, level, ..Class::default() }
    }

    /// Adds the values of the fields of `class`, which was made for this event.
    pub fn write(&self, class: &Class, packet: &mut Packet) {
        let (own, more) = self.split();
        for (&Leaf { field, .. }, ours) in own.iter().zip(&class.fields) {
            match (&ours.ty, field.content()) {
                (Type::Scalar(scalar), _) => packet.scalar(bits(field), scalar.width()),
                (Type::Enum(_), _) => packet.word(bits(field)),
                (_, Content::Text(text)) => packet.text(text),
                (_, Content::Bytes(bytes)) => packet.list(bytes, 1),
                (Type::List(scalar), _) => {
                    let bytes =
                        |element| bits(element).to_le_bytes().into_iter().take(scalar.width());
                    packet.list(&Vec::from_iter(field.elements().flat_map(bytes)), scalar.width());
                }
                (Type::Texts, _) => {
                    let text = |element: Field<'a>| {
                        if let Content::Text(text) = element.content() { text } else { &[] }
                    };
                    packet.texts(Vec::from_iter(field.elements().map(text)).into_iter());
                }
                _ => packet.text(as_json(field).to_string().as_bytes()),
            }
        }
        if !more.is_empty() {
            let more = Value::from_iter(more.iter().map(|leaf| (leaf.path(), as_json(leaf.field))));
            packet.text(more.to_string().as_bytes());
        }
    }
}

/// `provider:event` becomes `provider/event`. A name with no provider gets the trace's domain.
fn marker_name(event: &Event<'_>) -> String {
    let (name, domain) = (event.name(), event.trace.environment(c"domain"));
    let (channel, name) =
        name.split_once([':', '/']).unwrap_or((domain.as_deref().unwrap_or("ctf"), &name));
    let part = |text: &str| {
        if text.is_empty() { "_".to_owned() } else { text.replace([':', '/', '*'], "_") }
    };
    format!("{}/{}", part(channel), part(name))
}

fn bits(field: Field<'_>) -> u64 {
    match field.content() {
        Content::Bool(value) => value.into(),
        Content::Unsigned(value) => value,
        Content::Signed(value) => value as u64,
        Content::F32(value) => value.to_bits().into(),
        Content::F64(value) => value.to_bits(),
        Content::Text(_) | Content::Bytes(_) | Content::Array | Content::Structure => 0,
    }
}

/// For what none of our types can hold, such as an array of structures.
fn as_json(field: Field<'_>) -> Value {
    let real = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
    match field.content() {
        Content::Bool(value) => json!(value),
        Content::Unsigned(value) => json!(value),
        Content::Signed(value) => json!(value),
        Content::F32(value) => real(value.into()),
        Content::F64(value) => real(value),
        Content::Text(text) => json!(String::from_utf8_lossy(text)),
        Content::Bytes(bytes) => json!(bytes),
        Content::Array => field.elements().map(as_json).collect(),
        Content::Structure => field
            .members()
            .map(|(name, member)| (String::from_utf8_lossy(name), as_json(member)))
            .collect(),
    }
}

/// Our class for each layout that a foreign class has been seen with. A variant gives it several.
#[derive(Default)]
pub struct Layouts(HashMap<Vec<usize>, (ClassId, Class)>);

impl Layouts {
    pub fn class(
        &mut self,
        event: &Event<'_>,
        flat: &Flat<'_>,
        classes: &Classes,
    ) -> &(ClassId, Class) {
        let key = flat.leaves.iter().map(|leaf| leaf.field.class.id()).chain([event.class_id()]);
        self.0.entry(key.collect()).or_insert_with(|| {
            let class = flat.class(event);
            (classes.intern(class.clone()), class)
        })
    }
}
