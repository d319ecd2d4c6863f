//! How our names are spelt in CTF metadata.

use std::fmt::{self, Display, Write};

use crate::class::{Class, Role, Scalar};

/// `channel:event`, as LTTng spells it.
pub fn event(class: &Class) -> String {
    class.name.replacen('/', ":", 1)
}

/// Readers print names as they find them, so control characters are replaced.
pub fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{FFFD}")
}

/// The class's level, as LTTng numbers it and as babeltrace2 names it.
pub fn log_level(class: &Class) -> Option<(u8, &'static str)> {
    match class.level.as_deref()? {
        "error" => Some((3, "error")),
        "warn" => Some((4, "warning")),
        "info" => Some((6, "info")),
        "debug" => Some((13, "debug:line")),
        _ => Some((14, "debug")),
    }
}

/// The members of an event's own context. The name of the span id tells a begin from an end.
pub fn extra_words(class: &Class) -> impl Iterator<Item = (&str, Scalar)> {
    let span = match class.role {
        Role::Instant => None,
        Role::Begin => Some("span_begin"),
        Role::End => Some("span_end"),
        Role::Late => Some("span_record"),
    };
    let optional =
        [span, class.has_parent.then_some("parent_id"), class.truncated.then_some("truncated")];
    let names = optional.into_iter().flatten().chain(class.context.iter().map(String::as_str));
    // A pointer is shown in hexadecimal, which suits a mask too.
    names.map(|name| {
        (name, if matches!(name, "truncated" | "ip") { Scalar::Pointer } else { Scalar::U64 })
    })
}

/// The [`Identifier`] of each field.
///
/// babeltrace2 2.0 takes `x` for a repeat of an earlier `_x`, so in such a pair that underscore is
/// escaped too.
pub fn fields(class: &Class) -> Vec<String> {
    let plain: Vec<_> = class.fields.iter().map(|f| Identifier(&f.name).to_string()).collect();
    let distinct = |name: &String| match name.strip_prefix('_') {
        Some(rest) if plain.iter().any(|other| other == rest) => format!("__u5f_{rest}"),
        _ => name.clone(),
    };
    plain.iter().map(distinct).collect()
}

/// The name of the field that counts a list's elements.
pub fn length(list: &str) -> String {
    format!("{list}__length")
}

/// The name of the field that says whether an optional one has a value.
pub fn presence(optional: &str) -> String {
    format!("{optional}__present")
}

/// A field's name in ASCII letters, digits and underscores.
///
/// Any other character becomes `__uXX_`, with its code point in hexadecimal. So does an underscore
/// that follows another, which leaves `__` to mean an escape and nothing else.
#[derive(Clone, Copy)]
pub struct Identifier<'a>(pub &'a str);

impl Display for Identifier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut after_underscore = false;
        for c in self.0.chars() {
            if c.is_ascii_alphanumeric() || (c == '_' && !after_underscore) {
                f.write_char(c)?;
            } else {
                write!(f, "__u{:x}_", u32::from(c))?;
            }
            after_underscore = !c.is_ascii_alphanumeric();
        }
        Ok(())
    }
}
