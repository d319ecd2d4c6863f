//! CTF 1.8 metadata.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::sync::Arc;

use super::names::{self, Identifier};
use crate::class::{Class, Scalar, Type};
use crate::journal::Header;

pub fn write_metadata(
    out: &mut dyn Write,
    header: &Header,
    classes: &[Arc<Class>],
) -> io::Result<()> {
    preamble(out, header)?;
    classes.iter().enumerate().try_for_each(|(id, class)| event(out, id, class))
}

fn preamble(out: &mut dyn Write, header: &Header) -> io::Result<()> {
    out.write_all(b"/* CTF 1.8 */\n\n")?;
    for bits in [8, 16, 32, 64] {
        for (prefix, signed) in [("u", false), ("", true)] {
            let integer =
                format_args!("integer {{ size = {bits}; align = 8; signed = {signed}; }}");
            writeln!(out, "typealias {integer} := {prefix}int{bits}_t;")?;
        }
    }
    write!(
        out,
        r#"typealias integer {{ size = 64; align = 8; signed = false; base = 16; }} := pointer_t;
typealias floating_point {{ exp_dig = 8; mant_dig = 24; align = 8; }} := float32_t;
typealias floating_point {{ exp_dig = 11; mant_dig = 53; align = 8; }} := float64_t;

trace {{
	major = 1;
	minor = 8;
	uuid = "{uuid}";
	byte_order = le;
	packet.header := struct {{
		uint32_t magic;
		uint8_t uuid[16];
		uint64_t stream_instance_id;
	}};
}};

env {{
	domain = "ust";
	tracer_name = "ust";
	trace_name = {name};
	hostname = {host};
}};

clock {{
	name = "monotonic";
	freq = 1000000000;
	offset_s = {seconds};
	offset = {nanos};
	absolute = true;
}};

typealias integer {{ size = 32; align = 8; signed = false; map = clock.monotonic.value; }} := time32_t;
typealias integer {{ size = 64; align = 8; signed = false; map = clock.monotonic.value; }} := time64_t;

stream {{
	packet.context := struct {{
		time64_t timestamp_begin;
		time64_t timestamp_end;
		uint64_t content_size;
		uint64_t packet_size;
		uint64_t packet_seq_num;
		uint64_t events_discarded;
		uint32_t cpu_id;
		int32_t _vpid;
	}} align(512);
	event.header := struct {{
		enum : uint8_t {{ compact = 0 ... 254, extended = 255 }} id;
		variant <id> {{
			struct {{ time32_t timestamp; }} compact;
			struct {{ uint32_t id; time64_t timestamp; }} extended;
		}} v;
	}};
	event.context := struct {{
		int32_t _vtid;
	}};
}};
"#,
        uuid = header.uuid,
        name = Quoted(&header.name),
        host = Quoted(&header.host),
        seconds = header.epoch_offset_ns.div_euclid(1_000_000_000),
        nanos = header.epoch_offset_ns.rem_euclid(1_000_000_000),
    )
}

fn event(out: &mut dyn Write, id: usize, class: &Class) -> io::Result<()> {
    writeln!(out, "\nevent {{\n\tname = {};\n\tid = {id};", Quoted(&names::event(class)))?;
    if let Some((level, _)) = names::log_level(class) {
        writeln!(out, "\tloglevel = {level};")?;
    }
    if class.extra_words() > 0 {
        out.write_all(b"\tcontext := struct {\n")?;
        for (name, ty) in names::extra_words(class) {
            writeln!(out, "\t\t{} _{};", alias(ty), Identifier(name))?;
        }
        out.write_all(b"\t};\n")?;
    }
    out.write_all(b"\tfields := struct {\n")?;
    for (field, name) in class.fields.iter().zip(names::fields(class)) {
        if field.optional {
            writeln!(out, "\t\tuint8_t _{};", names::presence(&name))?;
        }
        let mut list = |element| {
            let length = names::length(&name);
            writeln!(out, "\t\tuint32_t _{length};\n\t\t{element} _{name}[_{length}];")
        };
        match &field.ty {
            Type::Scalar(scalar) => writeln!(out, "\t\t{} _{name};", alias(*scalar))?,
            Type::Text | Type::U128 | Type::I128 => writeln!(out, "\t\tstring _{name};")?,
            Type::List(element) => list(alias(*element))?,
            Type::Texts => list("string")?,
            Type::Enum(labels) if labels.is_empty() => writeln!(out, "\t\tint64_t _{name};")?,
            Type::Enum(labels) => {
                out.write_all(b"\t\tenum : int64_t {")?;
                for (label, values) in labels {
                    match (values.start(), values.end()) {
                        (first, last) if first == last => {
                            write!(out, " {} = {first},", Quoted(label))?
                        }
                        (first, last) => write!(out, " {} = {first} ... {last},", Quoted(label))?,
                    }
                }
                writeln!(out, " }} _{name};")?;
            }
        }
    }
    out.write_all(b"\t};\n};\n")?;
    Ok(())
}

fn alias(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::U8 | Scalar::Bool => "uint8_t",
        Scalar::U16 => "uint16_t",
        Scalar::U32 => "uint32_t",
        Scalar::U64 | Scalar::Duration => "uint64_t",
        Scalar::I8 => "int8_t",
        Scalar::I16 => "int16_t",
        Scalar::I32 => "int32_t",
        Scalar::I64 | Scalar::Time | Scalar::SignedDuration => "int64_t",
        Scalar::F32 => "float32_t",
        Scalar::F64 => "float64_t",
        Scalar::Pointer => "pointer_t",
    }
}

/// A string literal.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in names::printable(self.0).chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}
