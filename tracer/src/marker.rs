//! The markers of this process, and markers that are made while it runs.

use std::fmt;
use std::sync::Arc;

use ust_abi::catalog::{self, Form, Site};
use ust_abi::{limits, pattern};

use crate::argument::Argument;
use crate::composite::with_leaves;
use crate::field::{FieldType, Value};
use crate::live::{self, RuntimeSite};
use crate::span::{Span, SpanHandle};

/// How much an event matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the usual five")]
pub enum Level {
    Error = 1,
    Warn,
    Info,
    Debug,
    Trace,
}

/// Every marker site of this copy of the tracer, whether or not it has ever run.
pub fn markers() -> Vec<MarkerInfo> {
    let mut markers = live::markers();
    catalog::prefer_typed(&mut markers, |marker| &marker.site);
    markers
}

/// A marker site.
#[derive(Clone, Debug)]
pub struct MarkerInfo {
    pub(crate) site: Arc<Site>,
    pub(crate) enabled: bool,
}

impl MarkerInfo {
    /// `channel/event`.
    pub fn name(&self) -> &str {
        &self.site.name
    }

    /// The names of its fields.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &str> {
        self.site.fields.iter().map(|field| field.name.as_str())
    }

    /// Its source file.
    pub fn file(&self) -> &str {
        &self.site.file
    }

    /// Its line in that file.
    pub fn line(&self) -> u32 {
        self.site.line
    }

    /// Whether a trace or a probe wanted it when it was listed.
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }
}

/// A marker whose name or fields are not known until the program runs. It is listed, enabled and
/// recorded as any other, until it is dropped.
///
/// ```
/// use ust::{Field, Marker};
///
/// let marker = Marker::builder("plugin", "load").field("path", str::TYPE).build()?;
/// if marker.is_enabled() {
///     marker.emit(&["libfoo.so".value()]);
/// }
/// # Ok::<(), ust::MarkerError>(())
/// ```
#[derive(Debug)]
pub struct Marker {
    site: RuntimeSite,
    types: Box<[FieldType]>,
    is_composite: bool,
}

impl Marker {
    /// Begins to describe the marker `channel/event`, at the caller's file and line.
    #[track_caller]
    pub fn builder(channel: &str, event: &str) -> MarkerBuilder {
        let bad = [channel, event].into_iter().find(|name| !pattern::is_name_part(name));
        let error = bad.map(|name| MarkerError::BadName(name.to_owned()));
        let site = Site { name: format!("{channel}/{event}"), ..Site::default() };
        let caller = std::panic::Location::caller();
        MarkerBuilder { site, types: Vec::new(), error }.location(caller.file(), caller.line())
    }

    /// Whether a trace or a probe wants it.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.site.is_on()
    }

    /// Records an event with a value for each field. Missing values are zero, or empty.
    pub fn emit(&self, values: &[Value<'_>]) {
        if self.is_enabled() {
            self.with_arguments(values, |arguments| self.site.mark(0, arguments));
        }
    }

    /// Begins a span, with values as for [`Marker::emit`].
    pub fn begin(&self, values: &[Value<'_>]) -> Span {
        if !self.is_enabled() {
            return Span::none();
        }
        self.with_arguments(values, |arguments| self.site.begin(arguments))
    }

    /// As [`Marker::emit`], for a caller that has made an argument to fit each field.
    #[doc(hidden)]
    #[inline]
    pub fn emit_arguments(&self, arguments: &[Argument<'_>]) {
        if self.is_enabled() {
            self.site.mark(0, arguments);
        }
    }

    /// The same for [`Marker::begin`].
    #[doc(hidden)]
    #[inline]
    pub fn begin_with_arguments(&self, arguments: &[Argument<'_>]) -> Span {
        if self.is_enabled() { self.site.begin(arguments) } else { Span::none() }
    }

    /// Adds fields to a span, if the marker was built with [`MarkerBuilder::late`].
    #[doc(hidden)]
    pub fn record(&self, span: SpanHandle, arguments: &[Argument<'_>]) {
        if let Some(span) = span.0 {
            self.site.record(span, arguments);
        }
    }

    fn with_arguments<T>(
        &self,
        values: &[Value<'_>],
        record: impl FnOnce(&[Argument<'_>]) -> T,
    ) -> T {
        if self.is_composite {
            return with_leaves(|add| self.types.iter().copied().for_each(add), values, record);
        }
        let value = |at: usize| values.get(at).copied().unwrap_or(Value::None);
        let arguments =
            self.types.iter().enumerate().map(|(at, ty)| Argument::new(ty.kind, value(at)));
        Argument::gather(arguments, record)
    }
}

/// Describes a [`Marker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MarkerBuilder {
    site: Site,
    types: Vec<FieldType>,
    error: Option<MarkerError>,
}

impl MarkerBuilder {
    /// Adds a field.
    pub fn field(mut self, name: &str, ty: FieldType) -> Self {
        if name.is_empty()
            || name.contains('\0')
            || self.site.fields.iter().any(|field| field.name == name)
        {
            self.error.get_or_insert(MarkerError::BadField(name.to_owned()));
        }
        ty.describe(name, &mut self.site.fields);
        self.types.push(ty);
        self
    }

    /// Says where in the source the marker stands.
    pub fn location(mut self, file: &str, line: u32) -> Self {
        (self.site.file, self.site.line) = (file.to_owned(), line);
        self
    }

    /// Gives its events a level.
    pub fn level(mut self, level: Level) -> Self {
        self.site.level = level as u8;
        self
    }

    /// Lists it as a span: one to use with [`Marker::begin`].
    pub fn span(mut self) -> Self {
        self.site.form = Form::Span;
        self
    }

    /// Makes it one to use with [`Marker::record`]. It is not listed.
    #[doc(hidden)]
    pub fn late(mut self) -> Self {
        self.site.form = Form::Late;
        self
    }

    /// Lists its fields without their types. It is then only a switch, for [`Marker::is_enabled`].
    #[doc(hidden)]
    pub fn untyped(mut self) -> Self {
        self.site.is_untyped = true;
        self
    }

    /// Adds the marker to the process.
    ///
    /// # Errors
    /// If a name is not allowed, or a limit is passed.
    pub fn build(self) -> Result<Marker, MarkerError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        if self.site.fields.len() > limits::FIELDS {
            return Err(MarkerError::TooManyFields);
        }
        let site = RuntimeSite::new(&self.site).ok_or(MarkerError::TooManyMarkers)?;
        let is_composite = self.types.iter().any(FieldType::is_composite);
        Ok(Marker { site, types: self.types.into(), is_composite })
    }
}

/// Why a [`Marker`] could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MarkerError {
    /// This channel or event name is empty, or holds `/`, `:`, `*` or NUL.
    BadName(String),
    /// This field name is empty, holds NUL, or is repeated.
    BadField(String),
    /// The marker has more than 64 fields.
    TooManyFields,
    /// The process has no room for another marker.
    TooManyMarkers,
}

impl fmt::Display for MarkerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadName(name) => write!(
                f,
                "{name:?} is empty or holds '/', ':', '*' or NUL, so it cannot name a marker"
            ),
            Self::BadField(name) => {
                write!(f, "the field name {name:?} is empty, repeated or holds NUL")
            }
            Self::TooManyFields => write!(f, "a marker has at most {} fields", limits::FIELDS),
            Self::TooManyMarkers => write!(
                f,
                "a process has at most {} markers, described in {} MiB",
                limits::SITES,
                limits::CATALOG_BYTES >> 20
            ),
        }
    }
}

impl std::error::Error for MarkerError {}
