//! printf formats, with UST's width prefixes, and the field names that they imply.

use std::fmt;

/// A width or a precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Absent,
    Given(u16),
    /// `*`: C passes it as an `int` before the value. It is not a field.
    Argument,
}

/// A length modifier, by the C type that it selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Char,
    Short,
    Int,
    /// `l`, `z` and `t`, which are as wide as a pointer on Linux.
    Long,
    /// `ll`, `j` and `q`.
    LongLong,
    LongDouble,
}

/// What a conversion takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Signed,
    Unsigned,
    Float,
    Char,
    Text,
    Pointer,
    /// glibc's `%m`, which has no argument. Its field is `errno`.
    Errno,
}

/// UST's `#4u`: how an integer is stored, whatever it is passed as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    pub bytes: u8,
    pub signed: bool,
    /// The value is passed in network byte order.
    pub network: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion<'a> {
    /// As written, prefix included.
    pub text: &'a str,
    pub prefix: Option<Prefix>,
    /// Any of `-+ #0'`.
    pub flags: &'a str,
    pub width: Count,
    pub precision: Count,
    pub length: Length,
    pub specifier: char,
    pub takes: Takes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Literal(&'a str),
    Conversion(Conversion<'a>),
}

/// A conversion that cannot be recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadConversion(String);

impl fmt::Display for BadConversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` is not a conversion that a marker can record; `%%` gives a `%`", self.0)
    }
}

impl std::error::Error for BadConversion {}

pub fn parse(mut format: &str) -> Result<Vec<Piece<'_>>, BadConversion> {
    let mut pieces = Vec::new();
    while let Some(percent) = format.find('%') {
        if format[percent + 1..].starts_with('%') {
            pieces.push(Piece::Literal(&format[..=percent]));
            format = &format[percent + 2..];
            continue;
        }
        let hash = format[..percent].rfind('#');
        let prefixed = hash.and_then(|hash| Some((hash, prefix(&format[hash + 1..percent])?)));
        let start = prefixed.map_or(percent, |(hash, _)| hash);
        let conversion = conversion(&format[start..], percent - start, prefixed.map(|p| p.1))?;
        pieces.extend([Piece::Literal(&format[..start]), Piece::Conversion(conversion)]);
        format = &format[start + conversion.text.len()..];
    }
    pieces.push(Piece::Literal(format));
    pieces.retain(|piece| *piece != Piece::Literal(""));
    Ok(pieces)
}

fn prefix(text: &str) -> Option<Prefix> {
    let network = text.contains('n');
    let (bytes, signed) = match *text.replacen('n', "", 1).as_bytes() {
        [bytes, b'd'] => (bytes, true),
        [bytes, b'u'] => (bytes, false),
        [bytes] if network => (bytes, false),
        _ => return None,
    };
    b"1248".contains(&bytes).then(|| Prefix { bytes: bytes - b'0', signed, network })
}

fn conversion(
    text: &str,
    percent: usize,
    prefix: Option<Prefix>,
) -> Result<Conversion<'_>, BadConversion> {
    const LENGTHS: [(&str, Length); 9] = [
        ("hh", Length::Char),
        ("h", Length::Short),
        ("ll", Length::LongLong),
        ("j", Length::LongLong),
        ("q", Length::LongLong),
        ("l", Length::Long),
        ("z", Length::Long),
        ("t", Length::Long),
        ("L", Length::LongDouble),
    ];
    let mut rest = &text[percent + 1..];
    let flags = take_while(&mut rest, |c| "-+ #0'".contains(c));
    let width = count(&mut rest);
    let precision = match take(&mut rest, ".").then(|| count(&mut rest)) {
        None => Count::Absent,
        Some(Count::Absent) => Count::Given(0),
        Some(count) => count,
    };
    let length = LENGTHS.iter().find(|length| take(&mut rest, length.0));
    let length = length.map_or(Length::Int, |length| length.1);
    let specifier = rest.chars().next();
    let text = &text[..text.len() - rest.len() + specifier.map_or(0, char::len_utf8)];
    let takes = match specifier {
        Some('d' | 'i') => Takes::Signed,
        Some('u' | 'o' | 'x' | 'X' | 'b' | 'B') => Takes::Unsigned,
        Some('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A') if prefix.is_none() => Takes::Float,
        Some('c') if prefix.is_none() => Takes::Char,
        Some('s') if prefix.is_none() => Takes::Text,
        Some('m') if prefix.is_none() => Takes::Errno,
        Some('p') => Takes::Pointer,
        _ => return Err(BadConversion(text.to_owned())),
    };
    let specifier = specifier.unwrap_or_default();
    Ok(Conversion { text, prefix, flags, width, precision, length, specifier, takes })
}

fn take(rest: &mut &str, word: &str) -> bool {
    rest.strip_prefix(word).map(|after| *rest = after).is_some()
}

fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    taken
}

fn count(rest: &mut &str) -> Count {
    if take(rest, "*") {
        return Count::Argument;
    }
    match take_while(rest, |c| c.is_ascii_digit()) {
        "" => Count::Absent,
        digits => Count::Given(digits.parse().unwrap_or(u16::MAX)),
    }
}

/// Each conversion, and the name of its field: the last identifier since the conversion before.
pub fn fields<'a>(pieces: &[Piece<'a>]) -> Vec<(String, Conversion<'a>)> {
    let mut fields: Vec<(String, _)> = Vec::new();
    let mut last_word = None;
    for piece in pieces {
        match *piece {
            Piece::Literal(text) => last_word = last_identifier(text).or(last_word),
            Piece::Conversion(conversion) => {
                let stem = last_word.take().map_or(format!("arg{}", fields.len()), str::to_owned);
                let mut names =
                    (1..).map(|n| if n == 1 { stem.clone() } else { format!("{stem}_{n}") });
                let name = names.find(|name| fields.iter().all(|field| field.0 != *name));
                fields.push((name.unwrap_or_default(), conversion));
            }
        }
    }
    fields
}

fn last_identifier(text: &str) -> Option<&str> {
    text.rsplit(|c: char| !c.is_alphanumeric() && c != '_').find(|word| {
        word.starts_with(|c: char| !c.is_numeric()) && !matches!(*word, "is" | "are" | "was")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(format: &str) -> Vec<String> {
        fields(&parse(format).unwrap()).into_iter().map(|field| field.0).collect()
    }

    #[test]
    fn fields_are_named_by_the_word_before_them() {
        assert_eq!(names("ret is %d, len #4u%lu"), ["ret", "len"]);
        assert_eq!(names("%d %s at 0x%x"), ["arg0", "arg1", "at"]);
        assert_eq!(names("n=%d n=%d n=%d 100%% größe %.*s"), ["n", "n_2", "n_3", "größe"]);
    }

    #[test]
    fn a_conversion_keeps_all_its_parts() {
        let [Piece::Conversion(c)] = parse("#n2u%-08.*hx").unwrap()[..] else { panic!() };
        assert_eq!(c.prefix, Some(Prefix { bytes: 2, signed: false, network: true }));
        assert_eq!((c.flags, c.width, c.precision), ("-0", Count::Given(8), Count::Argument));
        assert_eq!((c.length, c.specifier), (Length::Short, 'x'));
    }

    #[test]
    fn what_cannot_be_recorded_is_refused() {
        for format in ["%n", "50%", "%é", "%1$d", "#4u%s"] {
            assert!(parse(format).is_err(), "{format}");
        }
    }
}
