//! The fields of a site's records: how they are checked, and what they become in a packet.

use ust_abi::catalog::{self, Kind, Scalar, Site};
use ust_abi::pattern::{self, REDACTED};
use ust_abi::record::{END_OF_STRING, Tail};
use ust_ctf::{Field, Packet, Type};
use zerocopy::IntoBytes;

#[derive(Default)]
pub struct Fields {
    kinds: Box<[Kind]>,
    /// These two have a bit for each field.
    optional: u64,
    pub redacted: u64,
    /// Its one field is the id of a span, as in the markers that tell of polls and wakes.
    holds_span_id: bool,
}

impl Fields {
    pub fn of(site: &Site, redacted: u64) -> Self {
        let optional = site.fields.iter().zip(0..u64::BITS).filter(|it| it.0.is_optional);
        Self {
            kinds: site.fields.iter().map(|field| field.kind).collect(),
            optional: optional.map(|it| 1 << it.1).sum(),
            redacted,
            holds_span_id: pattern::is_internal(site.name.as_bytes())
                && matches!(&site.fields[..], [only] if only.name == "span"),
        }
    }

    /// The width of each field, if all are numbers that are copied as they are.
    pub fn widths(&self) -> Option<Box<[u8]>> {
        let width = |kind: &Kind| match kind {
            Kind::Scalar(scalar) => Some(scalar.width() as u8),
            Kind::Enum => Some(8),
            _ => None,
        };
        let are_plain = self.optional | self.redacted == 0 && !self.holds_span_id;
        self.kinds.iter().map(width).collect::<Option<_>>().filter(|_| are_plain)
    }

    /// Each field's word and the bytes that follow it, as far as `words` has them.
    #[inline]
    fn values<'a>(&'a self, mut words: &'a [u64]) -> impl Iterator<Item = (Kind, u64, &'a [u8])> {
        self.kinds.iter().map_while(move |&kind| {
            let word = *words.split_off_first()?;
            let tail = Tail(if kind.has_tail() { word } else { 0 });
            Some((kind, word, &words.split_off(..tail.words())?.as_bytes()[..tail.bytes()]))
        })
    }

    /// The mask of the fields that were cut, if the words are exactly the fields.
    pub fn check(&self, mut words: &[u64]) -> Option<u64> {
        let mut cut = 0;
        for (index, kind) in self.kinds.iter().enumerate() {
            let tail = Tail(*words.split_off_first()?);
            if kind.has_tail() {
                words = words.get(tail.words()..)?;
                cut |= u64::from(tail.is_cut()) << index;
            }
        }
        (words.len() == usize::from(self.optional != 0)).then_some(cut & !self.redacted)
    }

    /// `words` have passed [`Fields::check`].
    pub fn encode(&self, words: &[u64], salt: u64, packet: &mut Packet) {
        let absent = words.last().map_or(0, |mask| mask & self.optional);
        for (at, (kind, word, tail)) in self.values(words).enumerate() {
            let has_bit = |mask: u64| mask >> at & 1 == 1;
            if has_bit(self.optional) {
                packet.scalar((!has_bit(absent)).into(), 1);
            }
            let wide = || *tail.first_chunk().unwrap_or(&[0; 16]);
            match kind {
                _ if has_bit(self.redacted) => packet.text(REDACTED.as_bytes()),
                Kind::Text if self.redacted != 0 && self.repeats_secret(words, tail) => {
                    packet.text(REDACTED.as_bytes());
                }
                Kind::Scalar(Scalar::U64) if self.holds_span_id => packet.word(word ^ salt),
                Kind::Scalar(scalar) => packet.scalar(word, scalar.width()),
                Kind::Enum => packet.word(word),
                Kind::Char => {
                    let character = char::from_u32(word as u32).unwrap_or('\u{FFFD}');
                    packet.text(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                Kind::Text | Kind::Struct => packet.text(tail),
                Kind::List(element) => packet.list(tail, element.width()),
                Kind::Texts => {
                    // The last string of a list that was cut has no end.
                    let texts = tail.split_inclusive(|&byte| byte == END_OF_STRING);
                    packet.texts(texts.map(|it| it.strip_suffix(&[END_OF_STRING]).unwrap_or(it)));
                }
                Kind::U128 => packet.text(u128::from_le_bytes(wide()).to_string().as_bytes()),
                Kind::I128 => packet.text(i128::from_le_bytes(wide()).to_string().as_bytes()),
            }
        }
    }

    /// Only a program of version 1 leaves secrets in its rings.
    fn repeats_secret(&self, words: &[u64], text: &[u8]) -> bool {
        self.values(words).enumerate().any(|(at, (kind, _, secret))| {
            self.redacted >> at & 1 == 1 && kind == Kind::Text && pattern::repeats(secret, text)
        })
    }
}

pub fn stored_field(field: &catalog::Field) -> Field {
    let ty = match field.kind {
        Kind::Scalar(scalar) => Type::Scalar(stored(scalar)),
        Kind::Char | Kind::Text | Kind::Struct => Type::Text,
        Kind::Enum => Type::Enum(field.labels.clone()),
        Kind::List(element) => Type::List(stored(element)),
        Kind::Texts => Type::Texts,
        Kind::U128 => Type::U128,
        Kind::I128 => Type::I128,
    };
    Field { name: field.name.clone(), ty, optional: field.is_optional }
}

/// The ring's types and the file's are two lists, so that either format can change alone.
fn stored(scalar: Scalar) -> ust_ctf::Scalar {
    macro_rules! same_names {
        ($($name:ident)+) => { match scalar { $(Scalar::$name => ust_ctf::Scalar::$name,)+ } };
    }
    same_names!(U8 U16 U32 U64 I8 I16 I32 I64 F32 F64 Bool Pointer Duration Time SignedDuration)
}
