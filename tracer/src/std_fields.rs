//! [`Field`] for the standard library's types, and the printf conversion that suits each.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ust_abi::catalog::{Kind, Scalar};

use crate::capture::{Character, Float, Integer, Pointer, Text};
use crate::composite::Borrowed;
use crate::field::{Field, FieldType, Value};

macro_rules! fields {
    ($($(#[$generic:ident])? $ty:ty: $conversion:ident, $type:expr, |$it:ident| $value:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl$(<$generic: ?Sized>)? Field for $ty {
            const TYPE: FieldType = $type;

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

const fn scalar(scalar: Scalar) -> FieldType {
    FieldType::of(Kind::Scalar(scalar))
}

macro_rules! integers {
    ($($ty:ty: $type:expr, $variant:ident;)+) => {$(
        fields! {
            $ty: Integer, $type, |n| Value::$variant(*n as _);
            NonZero<$ty>: Integer, $type, |n| Value::$variant(n.get() as _);
        }
    )+};
}

integers! {
    u8: scalar(Scalar::U8), Unsigned;
    u16: scalar(Scalar::U16), Unsigned;
    u32: scalar(Scalar::U32), Unsigned;
    u64: scalar(Scalar::U64), Unsigned;
    usize: scalar(Scalar::U64), Unsigned;
    u128: FieldType::buffered(Kind::U128), U128;
    i8: scalar(Scalar::I8), Signed;
    i16: scalar(Scalar::I16), Signed;
    i32: scalar(Scalar::I32), Signed;
    i64: scalar(Scalar::I64), Signed;
    isize: scalar(Scalar::I64), Signed;
    i128: FieldType::buffered(Kind::I128), I128;
}

const TEXT: FieldType = FieldType::of(Kind::Text);

fields! {
    f32: Float, scalar(Scalar::F32), |x| Value::F32(*x);
    f64: Float, scalar(Scalar::F64), |x| Value::F64(*x);
    bool: Integer, scalar(Scalar::Bool), |truth| Value::Bool(*truth);
    char: Character, FieldType::of(Kind::Char), |c| Value::Char(*c);
    Duration: Integer, scalar(Scalar::Duration), |time| Value::Duration(*time);
    SystemTime: Integer, scalar(Scalar::Time), |time| Value::Time(*time);
    str: Text, TEXT, |text| Value::Str(text);
    String: Text, TEXT, |text| Value::Str(text);
    CStr: Text, TEXT, |text| Value::RawStr(text.to_bytes());
    CString: Text, TEXT, |text| Value::RawStr(text.to_bytes());
    OsStr: Text, TEXT, |text| Value::RawStr(text.as_encoded_bytes());
    OsString: Text, TEXT, |text| Value::RawStr(text.as_encoded_bytes());
    Path: Text, TEXT, |path| path.as_os_str().value();
    PathBuf: Text, TEXT, |path| path.as_os_str().value();
    #[T] *const T: Pointer, scalar(Scalar::Pointer), |p| Value::Pointer(p.addr() as u64);
    #[T] *mut T: Pointer, scalar(Scalar::Pointer), |p| Value::Pointer(p.addr() as u64);
    #[T] NonNull<T>: Pointer, scalar(Scalar::Pointer), |p| Value::Pointer(p.addr().get() as u64);
}

macro_rules! as_displayed {
    ($($ty:ty),+) => {
        fields! {
            $($ty: Text, FieldType::buffered(Kind::Text), |it| Value::Displayed(Borrowed(it));)+
        }
    };
}

as_displayed!(IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6);
as_displayed!(crate::Traceparent);
#[cfg(feature = "uuid")]
as_displayed!(uuid::Uuid);

#[cfg(feature = "bytes")]
macro_rules! as_bytes {
    ($($ty:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl Field for $ty {
            const TYPE: FieldType = <[u8]>::TYPE;

            #[inline(always)]
            fn value(&self) -> Value<'_> {
                Value::Bytes(self)
            }
        }
    )+};
}

#[cfg(feature = "bytes")]
as_bytes!(bytes::Bytes, bytes::BytesMut);

#[diagnostic::do_not_recommend]
impl<T: Field> Field for Option<T> {
    const TYPE: FieldType = FieldType { is_optional: true, ..T::TYPE };

    #[inline(always)]
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::None, T::value)
    }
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
