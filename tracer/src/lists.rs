//! Slices, arrays and vectors as fields.

use std::borrow::Cow;
use std::sync::Arc;

use ust_abi::catalog::{Kind, Scalar};
use ust_abi::record::END_OF_STRING;

use crate::field::{Field, FieldType, Value};

/// A slice of numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a> {
    pub(crate) element: Scalar,
    pub(crate) bytes: &'a [u8],
}

impl<'a> List<'a> {
    /// The numbers.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.bytes.chunks_exact(self.element.width()).map(move |bytes| {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            Value::of_word(self.element, u64::from_le_bytes(word))
        })
    }
}

/// A slice of strings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strings<'a>(pub(crate) StringSlice<'a>);

impl<'a> Strings<'a> {
    /// The strings.
    pub fn iter(mut self) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || self.0.take_first())
    }
}

/// What a list may hold. No other crate can name this trait, so none can implement it.
pub trait Element: Sized {
    const LIST: FieldType;

    fn list(elements: &[Self]) -> Value<'_>;
}

macro_rules! numbers {
    ($($ty:ty: $scalar:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl Element for $ty {
            const LIST: FieldType = FieldType::of(Kind::List($scalar));

            #[inline(always)]
            fn list(numbers: &[Self]) -> Value<'_> {
                // SAFETY: a number has no padding, so all its bytes are initialized.
                let bytes = unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) };
                Value::List(List { element: $scalar, bytes })
            }
        }
    )+};
}

numbers! {
    u8: Scalar::U8;
    u16: Scalar::U16;
    u32: Scalar::U32;
    u64: Scalar::U64;
    usize: Scalar::integer(size_of::<usize>() as u8, false);
    i8: Scalar::I8;
    i16: Scalar::I16;
    i32: Scalar::I32;
    i64: Scalar::I64;
    isize: Scalar::integer(size_of::<isize>() as u8, true);
    f32: Scalar::F32;
    f64: Scalar::F64;
    bool: Scalar::Bool;
}

macro_rules! strings {
    ($($variant:ident: $ty:ty;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum StringSlice<'a> {
            $($variant(&'a [$ty]),)+
            /// As a record has them.
            Terminated(&'a [u8]),
        }

        impl<'a> StringSlice<'a> {
            fn take_first(&mut self) -> Option<&'a str> {
                match self {
                    $(Self::$variant(strings) => strings.split_off_first().map(AsRef::as_ref),)+
                    Self::Terminated(bytes) => {
                        // The last string of a list that was cut has no end.
                        let first = bytes.split_inclusive(|&byte| byte == END_OF_STRING).next()?;
                        *bytes = &bytes[first.len()..];
                        str::from_utf8(first.strip_suffix(&[END_OF_STRING]).unwrap_or(first)).ok()
                    }
                }
            }
        }

        $(
            #[diagnostic::do_not_recommend]
            #[allow(clippy::extra_unused_lifetimes, reason = "some of the types borrow")]
            impl<'a> Element for $ty {
                const LIST: FieldType = FieldType::buffered(Kind::Texts);

                #[inline(always)]
                fn list(strings: &[Self]) -> Value<'_> {
                    Value::Strings(Strings(StringSlice::$variant(strings)))
                }
            }
        )+
    };
}

strings! {
    Str: &'a str;
    String: String;
    Reference: &'a String;
    Boxed: Box<str>;
    Shared: Arc<str>;
    Cow: Cow<'a, str>;
}

macro_rules! lists {
    ($([$($generics:tt)*] $ty:ty;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Field for $ty {
            const TYPE: FieldType = T::LIST;

            #[inline(always)]
            fn value(&self) -> Value<'_> {
                T::list(&self[..])
            }
        }
    )+};
}

lists! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}
