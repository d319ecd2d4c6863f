//! How a tracepoint provider that was built for LTTng-UST describes itself.
//!
//! The drop-in library reads these structures from its own process, and `list-markers` from a file.
//! Their layouts are those of `lttng/ust-events.h`, from 2.13 on.

use std::ops::RangeInclusive;

use crate::catalog::{Field, Kind, Label, Scalar, Site};
use crate::{format, limits};

/// The major versions of the provider ABI: 3 from LTTng-UST 2.13, and 4, which adds blobs.
const MAJORS: RangeInclusive<u32> = 3..=4;
/// No real provider has a longer list.
const MOST_ITEMS: u64 = limits::SITES as u64;

/// A program's memory, or its file as if it were loaded.
pub trait Memory {
    fn pointer_bytes(&self) -> u64;
    fn bytes(&self, address: u64, len: usize) -> Option<&[u8]>;
    /// The C string at `address`.
    fn text(&self, address: u64) -> Option<&[u8]>;
}

/// Reads the members of a C structure in turn.
struct Members<'a, M> {
    memory: &'a M,
    at: u64,
}

impl<'a, M: Memory> Members<'a, M> {
    fn at(memory: &'a M, address: u64) -> Option<Self> {
        (address != 0).then_some(Self { memory, at: address })
    }

    /// Those that follow the `struct_size` with which most of the structures begin.
    fn after_size(memory: &'a M, address: u64) -> Option<Self> {
        let mut members = Self::at(memory, address)?;
        members.u32().map(|_| members)
    }

    /// Nothing is aligned to more than a pointer's width.
    fn align(&mut self, bytes: u64) -> Option<u64> {
        self.at = self.at.checked_next_multiple_of(bytes.min(self.memory.pointer_bytes()))?;
        Some(self.at)
    }

    fn number(&mut self, bytes: u64) -> Option<u64> {
        let found = self.memory.bytes(self.align(bytes)?, bytes as usize)?;
        self.at = self.at.checked_add(bytes)?;
        Some(found.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn u32(&mut self) -> Option<u32> {
        self.number(4).map(|number| number as u32)
    }

    fn pointer(&mut self) -> Option<u64> {
        self.number(self.memory.pointer_bytes())
    }

    fn text(&mut self) -> Option<String> {
        let address = self.pointer().filter(|&address| address != 0)?;
        Some(String::from_utf8_lossy(self.memory.text(address)?).into_owned())
    }
}

fn pointers(memory: &impl Memory, array: u64, count: u64) -> Option<Vec<u64>> {
    let mut members = Members::at(memory, array).filter(|_| count <= MOST_ITEMS)?;
    (0..count).map(|_| members.pointer()).collect()
}

/// `provider/event`, for a `struct lttng_ust_tracepoint`.
pub fn tracepoint_name(memory: &impl Memory, address: u64) -> Option<String> {
    let mut members = Members::after_size(memory, address)?;
    Some(format!("{}/{}", members.text()?, members.text()?))
}

/// Our level for one of LTTng's, of which 0 is an emergency and 14 is for debugging.
pub const fn level(log_level: u32) -> u8 {
    match log_level {
        0..=3 => 1,
        4 => 2,
        5 | 6 => 3,
        _ => 4,
    }
}

/// A `struct lttng_ust_probe_desc`.
pub struct Provider {
    pub name: String,
    address: u64,
    events: u64,
    event_count: u32,
    version: (u32, u32),
}

pub struct Event {
    /// Without its fields, if it has no `steps`.
    pub site: Site,
    /// The address of the function that writes its fields.
    pub probe: u64,
    /// The types and names of that function's arguments.
    pub signature: String,
    /// What the probe writes, in order; or else why that cannot be recorded.
    pub steps: Result<Vec<Step>, String>,
}

/// What one of a probe's writes holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Number {
        is_signed: bool,
        is_swapped: bool,
    },
    /// That of the sequence which follows. It makes no field of its own.
    Length,
    Text,
    List {
        width: usize,
        is_swapped: bool,
    },
}

impl Provider {
    pub fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        let mut members = Members::after_size(memory, address)?;
        let (name, events, event_count) = (members.text()?, members.pointer()?, members.u32()?);
        Some(Self { name, address, events, event_count, version: (members.u32()?, members.u32()?) })
    }

    /// Fails, with the reason, if the rest of its description may have another layout.
    pub fn check_version(&self) -> Result<(), String> {
        let (major, minor) = self.version;
        MAJORS.contains(&major).then_some(()).ok_or_else(|| {
            let (first, last) = MAJORS.into_inner();
            format!("it has version {major}.{minor} of LTTng's provider ABI, and this ust knows {first} and {last}")
        })
    }

    /// `None` unless they all lead back to the provider.
    pub fn events(&self, memory: &impl Memory) -> Option<Vec<Event>> {
        let addresses = pointers(memory, self.events, self.event_count.into())?;
        addresses.into_iter().map(|address| self.event(memory, address)).collect()
    }

    fn event(&self, memory: &impl Memory, address: u64) -> Option<Event> {
        let mut event = Members::after_size(memory, address)?;
        let name = format!("{}/{}", self.name, event.text()?);
        event.pointer().filter(|&provider| provider == self.address)?;
        let mut class = Members::after_size(memory, event.pointer()?)?;
        let log_level = Members::at(memory, event.pointer()?)
            .and_then(|mut pointer| Members::at(memory, pointer.pointer()?)?.u32());
        let fields = pointers(memory, class.pointer()?, class.pointer()?)?;
        let (probe, signature) = (class.pointer()?, class.text()?);
        let mut site = Site { name, level: log_level.map_or(0, level), ..Site::default() };
        let steps = describe_fields(memory, &fields).map(|(fields, steps)| {
            site.fields = fields;
            steps
        });
        Some(Event { site, probe, signature, steps })
    }
}

/// Each address is of a `struct lttng_ust_event_field`.
fn describe_fields(
    memory: &impl Memory,
    addresses: &[u64],
) -> Result<(Vec<Field>, Vec<Step>), String> {
    const NOT_WRITTEN: u32 = 1;
    const IS_LENGTH: u32 = 2;
    let (mut fields, mut steps) = (Vec::<Field>::new(), Vec::new());
    for &address in addresses {
        let read =
            |mut field: Members<'_, _>| Some((field.text()?, field.pointer()?, field.u32()?));
        let (name, ty, flags) = Members::after_size(memory, address)
            .and_then(read)
            .ok_or("its fields cannot be read")?;
        if flags & NOT_WRITTEN != 0 {
            continue;
        }
        if flags & IS_LENGTH != 0 {
            steps.push(Step::Length);
            continue;
        }
        if fields.len() == limits::FIELDS {
            return Err(format!("it has more than {} fields", limits::FIELDS));
        }
        let (kind, labels, step) = describe_type(memory, ty)
            .ok_or_else(|| format!("its field {name:?} has a type that this ust does not know"))?;
        let name = format::unique_name(&name, |name| fields.iter().any(|it| it.name == name));
        fields.push(Field { labels, ..Field::new(name, kind) });
        steps.push(step);
    }
    Ok((fields, steps))
}

/// The values of `enum lttng_ust_type`.
mod ty {
    pub const INTEGER: u32 = 0;
    pub const STRING: u32 = 1;
    pub const FLOAT: u32 = 2;
    pub const ENUM: u32 = 4;
    pub const ARRAY: u32 = 5;
    pub const SEQUENCE: u32 = 6;
    pub const FIXED_BLOB: u32 = 8;
    pub const VARIABLE_BLOB: u32 = 9;
}

/// A type begins with its kind and its `struct_size`.
fn open_type<M: Memory>(memory: &M, address: u64) -> Option<(u32, Members<'_, M>)> {
    let mut members = Members::at(memory, address)?;
    let kind = members.u32()?;
    members.u32().map(|_| (kind, members))
}

fn describe_type(memory: &impl Memory, address: u64) -> Option<(Kind, Vec<Label>, Step)> {
    let (kind, mut members) = open_type(memory, address)?;
    let number = |(scalar, is_swapped): (Scalar, bool)| Step::Number {
        is_signed: scalar.is_signed(),
        is_swapped,
    };
    let list = |element: u64, encoding: u32| {
        let (scalar, is_swapped) = integer(memory, element)?;
        let width = scalar.width();
        Some(if encoding == 0 {
            (Kind::List(scalar), Step::List { width, is_swapped })
        } else {
            (Kind::Text, Step::Text)
        })
    };
    let (kind, step) = match kind {
        ty::INTEGER => integer(memory, address).map(|it| (Kind::Scalar(it.0), number(it)))?,
        ty::STRING => (Kind::Text, Step::Text),
        ty::FLOAT => {
            let scalar = match (members.u32()?, members.u32()?) {
                (8, f32::MANTISSA_DIGITS) => Scalar::F32,
                (11, f64::MANTISSA_DIGITS) => Scalar::F64,
                _ => return None,
            };
            (Kind::Scalar(scalar), number((scalar, false)))
        }
        ty::ENUM => {
            let (description, container) =
                (members.pointer()?, integer(memory, members.pointer()?)?);
            return Some((
                Kind::Enum,
                labels(memory, description, container.0.is_signed())?,
                number(container),
            ));
        }
        ty::ARRAY => {
            let (element, _length, _alignment) =
                (members.pointer()?, members.u32()?, members.u32()?);
            list(element, members.u32()?)?
        }
        ty::SEQUENCE => {
            let (_length_name, element, _alignment) =
                (members.pointer()?, members.pointer()?, members.u32()?);
            list(element, members.u32()?)?
        }
        ty::FIXED_BLOB | ty::VARIABLE_BLOB => {
            (Kind::List(Scalar::U8), Step::List { width: 1, is_swapped: false })
        }
        _ => return None,
    };
    Some((kind, Vec::new(), step))
}

/// An integer's type, and whether its bytes are in network order.
fn integer(memory: &impl Memory, address: u64) -> Option<(Scalar, bool)> {
    let (_, mut members) = open_type(memory, address).filter(|it| it.0 == ty::INTEGER)?;
    let (bits, _alignment) = (members.u32()?, members.number(2)?);
    let (flags, base) = (members.number(2)?, members.u32()?);
    let (is_signed, is_swapped) = (flags & 1 != 0, flags & 2 != 0);
    let scalar = match bits {
        64 if base == 16 && !is_signed => Scalar::Pointer,
        8 | 16 | 32 | 64 => Scalar::integer((bits / 8) as u8, is_signed),
        _ => return None,
    };
    Some((scalar, is_swapped))
}

/// Those of a `struct lttng_ust_enum_desc`.
fn labels(memory: &impl Memory, address: u64, is_signed: bool) -> Option<Vec<Label>> {
    const FOLLOWS_THE_LAST: u32 = 1;
    let mut description = Members::after_size(memory, address)?;
    let (_name, entries, count) =
        (description.pointer()?, description.pointer()?, description.u32()?);
    let (mut labels, mut next) = (Vec::new(), 0_u64);
    for entry in pointers(memory, entries, count.into())? {
        let mut entry = Members::after_size(memory, entry)?;
        let mut value = || {
            let (value, _is_signed) = (entry.number(8)?, entry.u32()?);
            entry.align(8).map(|_| value)
        };
        let (given, name) = ((value()?, value()?), entry.text()?);
        let (first, last) = if entry.u32()? & FOLLOWS_THE_LAST != 0 { (next, next) } else { given };
        next = last.wrapping_add(1);
        labels.extend(label_range(&name, first, last, is_signed));
    }
    Some(labels)
}

/// An enum is stored as an `i64`, so an unsigned range that passes `i64::MAX` becomes two.
pub fn label_range(
    name: &str,
    first: u64,
    last: u64,
    is_signed: bool,
) -> impl Iterator<Item = Label> {
    let wraps = !is_signed && first <= last && (first as i64) > (last as i64);
    let (first, last) = (first as i64, last as i64);
    let ranges = if wraps { vec![first..=i64::MAX, i64::MIN..=last] } else { vec![first..=last] };
    ranges.into_iter().filter(|it| !it.is_empty()).map(move |values| (name.to_owned(), values))
}
