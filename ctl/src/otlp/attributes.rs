//! Fields as OpenTelemetry's attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use ust_ctf::{Event, Scalar, Type, Value};

/// A key comes only once, so this replaces an earlier value.
pub fn set(attributes: &mut Vec<KeyValue>, key: &str, value: Option<Any>) {
    attributes.retain(|attribute| attribute.key != key);
    let value = value.map(|value| AnyValue { value: Some(value) });
    attributes.extend(value.map(|value| KeyValue {
        key: key.to_owned(),
        value: Some(value),
        ..Default::default()
    }));
}

pub fn text(text: impl ToString) -> Option<Any> {
    Some(Any::StringValue(text.to_string()))
}

/// One that does not fit 64 signed bits is text.
pub fn integer<T: TryInto<i64> + ToString + Copy>(number: T) -> Option<Any> {
    number.try_into().map_or_else(|_| text(number), |number| Some(Any::IntValue(number)))
}

pub fn set_fields(attributes: &mut Vec<KeyValue>, event: &Event) {
    for (field, value) in event.values() {
        let byte = |element| if let Value::Unsigned(byte) = element { byte as u8 } else { 0 };
        let value = match value {
            Value::List(list) if field.ty == Type::List(Scalar::U8) => {
                Some(Any::BytesValue(list.iter().map(byte).collect()))
            }
            _ => convert(value),
        };
        set(attributes, &field.name, value);
    }
}

fn convert(value: Value) -> Option<Any> {
    let array = |elements: &mut dyn Iterator<Item = Value>| {
        let values = elements.map(|element| AnyValue { value: convert(element) }).collect();
        Some(Any::ArrayValue(ArrayValue { values }))
    };
    match value {
        Value::Unsigned(n) | Value::Duration(n) => integer(n),
        Value::Signed(n) | Value::Time(n) | Value::Enum { value: n, label: None } => integer(n),
        Value::U128(n) => integer(n),
        Value::I128(n) => integer(n),
        Value::F32(x) => Some(Any::DoubleValue(x.into())),
        Value::F64(x) => Some(Any::DoubleValue(x)),
        Value::Bool(truth) => Some(Any::BoolValue(truth)),
        Value::Pointer(address) => text(format_args!("{address:#x}")),
        Value::Text(it) => text(it.lossy()),
        Value::Enum { label: Some(label), .. } => text(label),
        Value::List(list) => array(&mut list.iter()),
        Value::Texts(texts) => array(&mut texts.iter().map(Value::Text)),
        Value::Null => None,
    }
}
