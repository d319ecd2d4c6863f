//! [`Field`] for the standard library's types, and the printf conversion that suits each.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ust_abi::catalog::{Kind, Scalar};

use crate::capture::{Character, Float, Integer, Pointer, Text};
use crate::field::{Field, FieldType, List, Value};

macro_rules! fields {
    ($($(#[$generic:ident])? $ty:ty: $conversion:ident, $kind:expr, |$it:ident| $value:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl$(<$generic: ?Sized>)? Field for $ty {
            const TYPE: FieldType = FieldType::of($kind);

            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $it = self;
                $value
            }
        }

        #[diagnostic::do_not_recommend]
        impl$(<$generic: ?Sized>)? $conversion for $ty {}
    )+};
}

macro_rules! numbers {
    ($($ty:ty: $conversion:ident, $scalar:ident, $variant:ident;)+) => {$(
        fields!($ty: $conversion, Kind::Scalar(Scalar::$scalar), |n| Value::$variant(*n as _););

        #[diagnostic::do_not_recommend]
        impl Element for $ty {
            const SCALAR: Scalar = match Scalar::$scalar {
                float @ (Scalar::F32 | Scalar::F64 | Scalar::Bool) => float,
                integer => Scalar::integer(size_of::<$ty>() as u8, integer.is_signed()),
            };
        }
    )+};
}

numbers! {
    u8: Integer, U8, Unsigned;
    u16: Integer, U16, Unsigned;
    u32: Integer, U32, Unsigned;
    u64: Integer, U64, Unsigned;
    usize: Integer, U64, Unsigned;
    i8: Integer, I8, Signed;
    i16: Integer, I16, Signed;
    i32: Integer, I32, Signed;
    i64: Integer, I64, Signed;
    isize: Integer, I64, Signed;
    f32: Float, F32, F32;
    f64: Float, F64, F64;
    bool: Integer, Bool, Bool;
}

fields! {
    char: Character, Kind::Char, |c| Value::Char(*c);
    Duration: Integer, Kind::Scalar(Scalar::Duration), |time| Value::Duration(*time);
    str: Text, Kind::Text, |text| Value::Str(text);
    String: Text, Kind::Text, |text| Value::Str(text);
    CStr: Text, Kind::Text, |text| Value::RawStr(text.to_bytes());
    CString: Text, Kind::Text, |text| Value::RawStr(text.to_bytes());
    OsStr: Text, Kind::Text, |text| Value::RawStr(text.as_encoded_bytes());
    OsString: Text, Kind::Text, |text| Value::RawStr(text.as_encoded_bytes());
    Path: Text, Kind::Text, |path| path.as_os_str().value();
    PathBuf: Text, Kind::Text, |path| path.as_os_str().value();
    #[T] *const T: Pointer, Kind::Scalar(Scalar::Pointer), |p| Value::Pointer(p.addr() as u64);
    #[T] *mut T: Pointer, Kind::Scalar(Scalar::Pointer), |p| Value::Pointer(p.addr() as u64);
    #[T] NonNull<T>: Pointer, Kind::Scalar(Scalar::Pointer), |p| Value::Pointer(p.addr().get() as u64);
}

/// A number with no padding, as wide in memory as its `SCALAR` says. No other crate can name this
/// trait, so none can implement it.
pub trait Element: Copy {
    const SCALAR: Scalar;
}

macro_rules! lists {
    ($([$($generics:tt)*] $ty:ty;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Field for $ty {
            const TYPE: FieldType = FieldType::of(Kind::List(T::SCALAR));

            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let numbers = &self[..];
                // SAFETY: an `Element` has no padding, so all its bytes are initialized.
                let bytes = unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) };
                Value::List(List { element: T::SCALAR, bytes })
            }
        }
    )+};
}

lists! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}

macro_rules! pointers_to_fields {
    ($($ty:ty $(: $bound:ident)?),+) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Field $(+ $bound)? + ?Sized> Field for $ty {
            const TYPE: FieldType = T::TYPE;

            #[inline(always)]
            fn value(&self) -> Value<'_> {
                T::value(self)
            }
        }

        pointers_to_fields!(@convert $ty, [$($bound)?] Integer);
        pointers_to_fields!(@convert $ty, [$($bound)?] Float);
        pointers_to_fields!(@convert $ty, [$($bound)?] Character);
        pointers_to_fields!(@convert $ty, [$($bound)?] Text);
        pointers_to_fields!(@convert $ty, [$($bound)?] Pointer);
    )+};
    (@convert $ty:ty, [$($bound:ident)?] $conversion:ident) => {
        #[diagnostic::do_not_recommend]
        impl<T: $conversion $(+ $bound)? + ?Sized> $conversion for $ty {}
    };
}

pointers_to_fields!(&T, &mut T, Box<T>, Rc<T>, Arc<T>, Cow<'_, T>: ToOwned);
