//! Events and their values, decoded in place from a packet.

use std::ops::Range;
use std::sync::Arc;

use crate::class::{Class, Classes, Field, Role, Scalar, Type};
use crate::packet::{EXTENDED, Packet};
use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    Pointer(u64),
    /// Nanoseconds.
    Duration(u64),
    Text(Text<'a>),
    List(List<'a>),
    Enum {
        value: i64,
        label: Option<&'a str>,
    },
    Texts(Texts<'a>),
    U128(u128),
    I128(i128),
    /// Nanoseconds from the Unix epoch.
    Time(i64),
    /// An optional field has no value.
    Null,
}

#[inline(always)]
fn bits_of(number: &[u8]) -> u64 {
    match *number {
        [a] => u64::from(a),
        [a, b] => u64::from(u16::from_le_bytes([a, b])),
        [a, b, c, d] => u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => number.first_chunk().map_or(0, |&word| u64::from_le_bytes(word)),
    }
}

impl Value<'_> {
    #[inline]
    fn scalar(scalar: Scalar, bytes: &[u8]) -> Self {
        let bits = bits_of(bytes);
        match scalar {
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => Self::Unsigned(bits),
            Scalar::I8 => Self::Signed((bits as i8).into()),
            Scalar::I16 => Self::Signed((bits as i16).into()),
            Scalar::I32 => Self::Signed((bits as i32).into()),
            Scalar::I64 => Self::Signed(bits as i64),
            Scalar::F32 => Self::F32(f32::from_bits(bits as u32)),
            Scalar::F64 => Self::F64(f64::from_bits(bits)),
            Scalar::Bool => Self::Bool(bits != 0),
            Scalar::Pointer => Self::Pointer(bits),
            Scalar::Duration => Self::Duration(bits),
            Scalar::Time => Self::Time(bits as i64),
            Scalar::SignedDuration if (bits as i64) < 0 => Self::Signed(bits as i64),
            Scalar::SignedDuration => Self::Duration(bits),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a> {
    element: Scalar,
    bytes: &'a [u8],
}

impl<'a> List<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> + DoubleEndedIterator {
        let elements = self.bytes.chunks_exact(self.element.width());
        elements.map(move |bytes| Value::scalar(self.element, bytes))
    }
}

/// A list of strings, each with its terminator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Texts<'a>(&'a [u8]);

impl<'a> Texts<'a> {
    pub fn iter(mut self) -> impl Iterator<Item = Text<'a>> {
        std::iter::from_fn(move || take_text(&mut self.0))
    }
}

#[inline]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<Text<'a>> {
    let end = memchr::memchr(0, bytes)?;
    Some(Text(&bytes.split_off(..=end)?[..end]))
}

/// Splits one field's value off the front of `bytes`.
#[inline]
fn take_value<'a>(field: &'a Field, bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    let is_present = !field.optional || take(bytes)? != [0];
    let value = take_typed(&field.ty, bytes)?;
    Some(if is_present { value } else { Value::Null })
}

#[inline]
fn take_typed<'a>(ty: &'a Type, bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    Some(match ty {
        Type::Scalar(scalar) => Value::scalar(*scalar, bytes.split_off(..scalar.width())?),
        Type::Text => Value::Text(take_text(bytes)?),
        Type::U128 => Value::U128(take_text(bytes)?.lossy().parse().ok()?),
        Type::I128 => Value::I128(take_text(bytes)?.lossy().parse().ok()?),
        Type::Texts => {
            let (count, all) = (u32::from_le_bytes(take(bytes)?), *bytes);
            (0..count).try_for_each(|_| take_text(bytes).map(drop))?;
            Value::Texts(Texts(&all[..all.len() - bytes.len()]))
        }
        Type::List(element) => {
            let count = u32::from_le_bytes(take(bytes)?) as usize;
            let bytes = bytes.split_off(..count.checked_mul(element.width())?)?;
            Value::List(List { element: *element, bytes })
        }
        Type::Enum(labels) => {
            let value = i64::from_le_bytes(take(bytes)?);
            let label = labels.iter().find(|label| label.1.contains(&value)).map(|label| &*label.0);
            Value::Enum { value, label }
        }
    })
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

/// An event's fields, in order.
#[derive(Clone, Debug)]
pub struct Values<'a> {
    fields: std::slice::Iter<'a, Field>,
    bytes: &'a [u8],
}

impl Values<'_> {
    /// Takes the next value if it is a number that is always there, as its bits. A signed one is
    /// widened. It spares a caller in a hurry the making of a [`Value`].
    #[inline(always)]
    pub fn next_bits(&mut self) -> Option<u64> {
        let [Field { ty: Type::Scalar(scalar), optional: false, .. }, ..] = self.fields.as_slice()
        else {
            return None;
        };
        let (bits, unused) =
            (bits_of(self.bytes.split_off(..scalar.width())?), 64 - 8 * scalar.width());
        self.fields.next();
        Some(if scalar.is_signed() { ((bits as i64) << unused >> unused) as u64 } else { bits })
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = (&'a Field, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let field = self.fields.next()?;
        Some((field, take_value(field, &mut self.bytes)?))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub ts: u64,
    pub pid: u32,
    pub tid: u32,
    /// None for an event that went through the ring that all CPUs share.
    pub cpu: Option<u32>,
    /// Which of a reader's traces holds the event.
    pub trace: usize,
    pub class: &'a Arc<Class>,
    /// A small number for the class, unique among a reader's traces: an index for caches.
    pub class_index: usize,
    /// Bytes on disk.
    pub size: usize,
    /// All that follows the thread id. To keep an event, copy this and clone `class`.
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    #[inline]
    fn word(&self, index: usize) -> u64 {
        let bytes = self.body.get(index * 8..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |&word| u64::from_le_bytes(word))
    }

    /// The span that the event begins, ends or adds to. Ids are unique within a process.
    #[inline]
    pub fn span_id(&self) -> Option<u64> {
        (self.class.role != Role::Instant).then(|| self.word(0))
    }

    /// The enclosing span. An instant names it only if its process runs spans in futures; otherwise
    /// it is the innermost span that is open on the event's thread.
    #[inline]
    pub fn parent_id(&self) -> Option<u64> {
        self.class.has_parent.then(|| self.word(usize::from(self.class.role != Role::Instant)))
    }

    /// The fields whose values were cut short.
    pub fn truncated(&self) -> impl Iterator<Item = &'a Field> + use<'a> {
        let before = self.class.extra_words() - self.class.context.len();
        let mask = if self.class.truncated { self.word(before - 1) } else { 0 };
        let fields = self.class.fields.iter().zip(0..u64::BITS);
        fields.filter(move |(_, bit)| mask >> bit & 1 == 1).map(|(field, _)| field)
    }

    pub fn context(&self) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        let (event, first) = (*self, self.class.extra_words() - self.class.context.len());
        self.class.context.iter().zip(first..).map(move |(name, at)| (&**name, event.word(at)))
    }

    /// As [`Event::context`], with `None` where the program could not read a counter.
    pub fn available_context(&self) -> impl Iterator<Item = (&'a str, Option<u64>)> + use<'a> {
        self.context().map(|(name, word)| (name, (word != u64::MAX).then_some(word)))
    }

    #[inline]
    pub fn values(&self) -> Values<'a> {
        let bytes = self.body.get(self.class.extra_words() * 8..).unwrap_or_default();
        Values { fields: self.class.fields.iter(), bytes }
    }

    /// Each field, with its bytes as they are stored.
    pub fn stored_values(&self) -> impl Iterator<Item = (&'a Field, &'a [u8])> + use<'a> {
        let mut values = self.values();
        std::iter::from_fn(move || {
            let (bytes, (field, _)) = (values.bytes, values.next()?);
            Some((field, &bytes[..bytes.len() - values.bytes.len()]))
        })
    }

    /// The part of `body` that comes before the fields.
    pub fn extra_bytes(&self) -> &'a [u8] {
        &self.body[..self.body.len().min(self.class.extra_words() * 8)]
    }

    pub fn value(&self, name: &str) -> Option<Value<'a>> {
        self.values().find(|(field, _)| field.name == name).map(|(_, value)| value)
    }
}

/// A class, with the length of its events' bodies where that never varies.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub class: Arc<Class>,
    fixed_len: Option<usize>,
    /// Of the part of a body that comes before the first field whose length varies.
    pub leading_len: usize,
}

impl Shape {
    pub fn new(class: Arc<Class>) -> Self {
        let widths = class.fields.iter().map(|field| match field.ty {
            Type::Scalar(scalar) => Some(scalar.width() + usize::from(field.optional)),
            Type::Enum(_) => Some(8 + usize::from(field.optional)),
            Type::Text | Type::List(_) | Type::Texts | Type::U128 | Type::I128 => None,
        });
        let leading_len =
            class.extra_words() * 8 + widths.clone().map_while(|it| it).sum::<usize>();
        let fixed_len = widths.clone().all(|it| it.is_some()).then_some(leading_len);
        Self { class, fixed_len, leading_len }
    }

    fn measure(&self, body: &[u8]) -> Option<usize> {
        let mut rest = body.get(self.class.extra_words() * 8..)?;
        for field in &self.class.fields {
            take_value(field, &mut rest)?;
        }
        Some(body.len() - rest.len())
    }
}

/// Where an event lies among a packet's events, and its header.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frame {
    pub ts: u64,
    pub tid: u32,
    pub class: usize,
    pub size: usize,
    pub body: Range<usize>,
}

impl Frame {
    /// What precedes the first event of a packet that begins at `ts`.
    pub fn start(ts: u64) -> Self {
        Self { ts, ..Self::default() }
    }

    /// The event after this one, if it is whole and of a known class.
    #[inline]
    pub fn next(&self, events: &[u8], shapes: &[Option<Shape>]) -> Option<Self> {
        Some(self.next_with_shape(events, shapes)?.0)
    }

    #[inline(always)]
    pub fn next_with_shape<'a>(
        &self,
        events: &[u8],
        shapes: &'a [Option<Shape>],
    ) -> Option<(Self, &'a Shape)> {
        let mut rest = events.get(self.body.end..)?;
        let (class, ts) = match take(&mut rest)? {
            [EXTENDED] => {
                let class = u32::from_le_bytes(take(&mut rest)?);
                (class as usize, u64::from_le_bytes(take(&mut rest)?))
            }
            [class] => {
                let elapsed = u32::from_le_bytes(take(&mut rest)?).wrapping_sub(self.ts as u32);
                (usize::from(class), self.ts.wrapping_add(elapsed.into()))
            }
        };
        let tid = u32::from_le_bytes(take(&mut rest)?);
        let shape = shapes.get(class)?.as_ref()?;
        let len = shape.fixed_len.or_else(|| shape.measure(rest))?;
        let start = events.len() - rest.len();
        let (size, body) = (start + len - self.body.end, start..start + len);
        (len <= rest.len()).then_some((Self { ts, tid, class, size, body }, shape))
    }

    /// For a frame of a packet that is still in memory.
    #[inline]
    pub fn event<'a>(&self, packet: &'a Packet, shapes: &'a [Option<Shape>]) -> Option<Event<'a>> {
        Some(Event {
            ts: self.ts,
            pid: packet.origin().pid,
            tid: self.tid,
            cpu: packet.origin().cpu,
            trace: 0,
            class: &shapes[self.class].as_ref()?.class,
            class_index: self.class,
            size: self.size,
            body: &packet.body()[self.body.clone()],
        })
    }
}

/// Decodes packets that are still in memory.
#[derive(Debug, Default)]
pub struct Decoder {
    pub(crate) shapes: Vec<Option<Shape>>,
}

impl Decoder {
    pub(crate) fn knows_all(&self, classes: &Classes) -> bool {
        self.shapes.len() == classes.count()
    }

    pub(crate) fn learn(&mut self, classes: &Classes) {
        let new = classes.since(self.shapes.len());
        self.shapes.extend(new.into_iter().map(|class| Some(Shape::new(class))));
    }

    /// The events of `packet`, which was encoded with `classes`.
    pub fn events<'a>(
        &'a mut self,
        classes: &Classes,
        packet: &'a Packet,
    ) -> impl Iterator<Item = Event<'a>> + use<'a> {
        self.learn(classes);
        let (shapes, mut frame) = (&self.shapes, Frame::start(packet.first_ts()));
        std::iter::from_fn(move || {
            frame = frame.next(packet.body(), shapes)?;
            frame.event(packet, shapes)
        })
    }
}
