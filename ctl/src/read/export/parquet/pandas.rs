//! The entry of a file's footer that tells pandas the types of the columns.
//!
//! Left to itself, pandas reads a column of integers that has a null as floats, in which
//! neighbouring 64-bit ids are equal. Other readers ignore the entry.

use parquet::file::metadata::KeyValue;
use serde_json::{Value, json};
use ust_ctf::Scalar;

use super::column::{Column, Shape};

/// It has every column, since pandas' `fastparquet` engine fails on one that is left out.
pub fn metadata(columns: &[Column]) -> KeyValue {
    let columns = Vec::from_iter(columns.iter().map(describe));
    let description = json!({"index_columns": [], "column_indexes": [], "columns": columns});
    KeyValue::new("pandas".to_owned(), description.to_string())
}

fn describe(column: &Column) -> Value {
    let (logical, dtype) = match column.shape() {
        Shape::Scalar(scalar) => (logical_type(scalar), nullable_dtype(scalar)),
        Shape::List(scalar) => (format!("list[{}]", logical_type(scalar)), "object"),
        Shape::Texts => ("list[unicode]".to_owned(), "object"),
        Shape::Text => ("unicode".to_owned(), "object"),
        Shape::Time => ("datetimetz".to_owned(), "datetime64[us]"),
    };
    json!({
        "name": column.name(),
        "field_name": column.name(),
        "pandas_type": logical,
        "numpy_type": dtype,
        "metadata": (column.shape() == Shape::Time).then(|| json!({"timezone": "UTC"})),
    })
}

fn logical_type(scalar: Scalar) -> String {
    if scalar == Scalar::Bool { "bool".to_owned() } else { nullable_dtype(scalar).to_lowercase() }
}

/// A type of pandas that holds every value of the scalar, and a null.
fn nullable_dtype(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::U8 => "UInt8",
        Scalar::U16 => "UInt16",
        Scalar::U32 => "UInt32",
        Scalar::U64 | Scalar::Pointer | Scalar::Duration => "UInt64",
        Scalar::I8 => "Int8",
        Scalar::I16 => "Int16",
        Scalar::I32 => "Int32",
        Scalar::I64 | Scalar::Time | Scalar::SignedDuration => "Int64",
        Scalar::F32 => "float32",
        Scalar::F64 => "float64",
        Scalar::Bool => "boolean",
    }
}
