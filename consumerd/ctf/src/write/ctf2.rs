//! CTF 2 metadata. It describes the same bytes as the 1.8 metadata does.

use std::io::{self, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use super::names;
use crate::class::{Class, Scalar, Type};
use crate::journal::Header;
use crate::packet::EXTENDED;

const CLOCK: &str = "monotonic";

/// A JSON text sequence: each fragment follows a record separator.
pub fn write_metadata(
    out: &mut dyn Write,
    header: &Header,
    classes: &[Arc<Class>],
) -> io::Result<()> {
    let preamble = json!({"type": "preamble", "version": 2, "uuid": header.uuid.as_bytes()});
    let events = classes.iter().enumerate().map(|(id, class)| event(id, class));
    let mut fragments =
        [preamble, trace(header), clock(header), stream()].into_iter().chain(events);
    fragments.try_for_each(|fragment| writeln!(out, "\x1e{fragment}"))
}

fn trace(header: &Header) -> Value {
    let uuid =
        json!({"type": "static-length-blob", "length": 16, "roles": ["metadata-stream-uuid"]});
    json!({
        "type": "trace-class",
        "uid": header.uuid,
        "name": names::printable(&header.name),
        "environment": {
            "domain": "ust",
            "tracer_name": "ust",
            "trace_name": names::printable(&header.name),
            "hostname": names::printable(&header.host),
        },
        "packet-header-field-class": structure([
            ("magic", with_role(Scalar::U32, "packet-magic-number")),
            ("uuid", uuid),
            ("stream_instance_id", with_role(Scalar::U64, "data-stream-id")),
        ]),
    })
}

fn clock(header: &Header) -> Value {
    const SECOND: i64 = 1_000_000_000;
    json!({
        "type": "clock-class",
        "id": CLOCK,
        "name": CLOCK,
        "frequency": SECOND,
        "origin": "unix-epoch",
        "offset-from-origin": {
            "seconds": header.epoch_offset_ns.div_euclid(SECOND),
            "cycles": header.epoch_offset_ns.rem_euclid(SECOND),
        },
    })
}

fn stream() -> Value {
    let id = |width| ("id", with_role(width, "event-record-class-id"));
    let time = |width| ("timestamp", with_role(width, "default-clock-timestamp"));
    let (compact, extended) = (json!([[0, EXTENDED - 1]]), json!([[EXTENDED, EXTENDED]]));
    // CTF 2 selects an option by its ranges. Trace Compass ignores those, and takes the option that
    // is named like the selector's mapping.
    let mut selector = id(Scalar::U8);
    selector.1["mappings"] = json!({"compact": compact, "extended": extended});
    let option = |name, ranges: Value, layout: Value| json!({"name": name, "selector-field-ranges": ranges, "field-class": layout});
    let forms = json!({
        "type": "variant",
        "selector-field-location": {"origin": "event-record-header", "path": ["id"]},
        "options": [
            option("compact", compact, structure([time(Scalar::U32)])),
            option("extended", extended, structure([id(Scalar::U32), time(Scalar::U64)])),
        ],
    });
    json!({
        "type": "data-stream-class",
        "default-clock-class-id": CLOCK,
        "packet-context-field-class": aligned_to_64_bytes(structure([
            ("timestamp_begin", with_role(Scalar::U64, "default-clock-timestamp")),
            ("timestamp_end", with_role(Scalar::U64, "packet-end-default-clock-timestamp")),
            ("content_size", with_role(Scalar::U64, "packet-content-length")),
            ("packet_size", with_role(Scalar::U64, "packet-total-length")),
            ("packet_seq_num", with_role(Scalar::U64, "packet-sequence-number")),
            ("events_discarded", with_role(Scalar::U64, "discarded-event-record-counter-snapshot")),
            ("cpu_id", scalar(Scalar::U32)),
            ("vpid", scalar(Scalar::I32)),
        ])),
        "event-record-header-field-class": structure([selector, ("v", forms)]),
        "event-record-common-context-field-class": structure([("vtid", scalar(Scalar::I32))]),
    })
}

fn event(id: usize, class: &Class) -> Value {
    let mut members = Vec::new();
    // CTF 2 would take any name. The 1.8 spelling gives scripts one name for both versions.
    for (field, name) in class.fields.iter().zip(names::fields(class)) {
        if field.optional {
            members.push((names::presence(&name), scalar(Scalar::U8)));
        }
        let text = json!({"type": "null-terminated-string"});
        let mut list = |element: Value| {
            members.push((names::length(&name), scalar(Scalar::U32)));
            json!({
                "type": "dynamic-length-array",
                "length-field-location": {"origin": "event-record-payload", "path": [names::length(&name)]},
                "element-field-class": element,
            })
        };
        let layout = match &field.ty {
            Type::Scalar(ty) => scalar(*ty),
            Type::Text | Type::U128 | Type::I128 => text,
            Type::List(element) => list(scalar(*element)),
            Type::Texts => list(text),
            Type::Enum(labels) => {
                let mut layout = scalar(Scalar::I64);
                for (label, values) in labels {
                    let (ranges, range) = (
                        &mut layout["mappings"][names::printable(label)],
                        json!([values.start(), values.end()]),
                    );
                    match ranges.as_array_mut() {
                        Some(ranges) => ranges.push(range),
                        None => *ranges = json!([range]),
                    }
                }
                layout
            }
        };
        members.push((name, layout));
    }
    let mut fragment = json!({
        "type": "event-record-class",
        "id": id,
        "name": names::printable(&names::event(class)),
        "payload-field-class": structure(members),
    });
    if class.extra_words() > 0 {
        let word = |(name, ty)| (names::Identifier(name).to_string(), scalar(ty));
        fragment["specific-context-field-class"] = structure(names::extra_words(class).map(word));
    }
    if let Some((_, level)) = names::log_level(class) {
        // CTF 2 has no level of its own; this is where babeltrace2 looks for one.
        fragment["attributes"] = json!({"babeltrace.org,2020": {"log-level": level}});
    }
    fragment
}

/// Aligns the packet context to 64 bytes, which makes our part of the head padding.
fn aligned_to_64_bytes(mut context: Value) -> Value {
    context["minimum-alignment"] = 512.into();
    context
}

fn structure<N: AsRef<str>>(members: impl IntoIterator<Item = (N, Value)>) -> Value {
    let member = |(name, layout): (N, Value)| json!({"name": name.as_ref(), "field-class": layout});
    let members: Value = members.into_iter().map(member).collect();
    json!({"type": "structure", "member-classes": members})
}

fn scalar(scalar: Scalar) -> Value {
    let ty = match scalar {
        _ if scalar.is_signed() => "fixed-length-signed-integer",
        Scalar::F32 | Scalar::F64 => "fixed-length-floating-point-number",
        Scalar::Bool => "fixed-length-boolean",
        _ => "fixed-length-unsigned-integer",
    };
    let bits = scalar.width() * 8;
    let mut layout =
        json!({"type": ty, "length": bits, "byte-order": "little-endian", "alignment": 8});
    if scalar == Scalar::Pointer {
        layout["preferred-display-base"] = json!(16);
    }
    layout
}

fn with_role(ty: Scalar, role: &str) -> Value {
    let mut layout = scalar(ty);
    layout["roles"] = json!([role]);
    layout
}
