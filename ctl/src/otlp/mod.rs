//! Spans for OpenTelemetry's backends: OTLP over HTTP, with protobuf.

mod attributes;
mod client;
mod converter;
mod environment;
pub mod live;
mod url;

pub use self::client::{Client, Tally};
pub use self::converter::{Batch, Converter, Names};
pub use self::environment::Resource;
pub use self::url::Url;
