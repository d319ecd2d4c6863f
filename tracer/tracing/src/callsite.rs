//! A callsite's markers, and the way to them that takes no lock.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use tracing_core::{Interest, Level, Metadata};
use ust::{Marker, MarkerBuilder};
use ust_abi::{limits, traceparent};

use crate::chain::{Buckets, Chain};
use crate::name;
use crate::values::{Column, Kind};

/// By the address of their metadata. Their identifiers will not do: those of `log`'s levels are equal.
#[derive(Default)]
pub struct Callsites(Buckets<Callsite, 11>);

impl Callsites {
    #[inline]
    pub fn find(&self, metadata: &Metadata<'_>) -> Option<&Callsite> {
        self.bucket(metadata).iter().find(|callsite| ptr::eq(callsite.metadata, metadata))
    }

    #[inline]
    pub fn of(&self, metadata: &'static Metadata<'static>) -> &Callsite {
        let fits = |callsite: &Callsite| ptr::eq(callsite.metadata, metadata);
        self.bucket(metadata).find_or_add(fits, || Callsite::new(metadata))
    }

    #[inline]
    fn bucket(&self, metadata: &Metadata<'_>) -> &Chain<Callsite> {
        self.0.of(ptr::from_ref(metadata).addr() as u64)
    }
}

/// Its atomics are relaxed: they guard no other memory.
pub struct Callsite {
    metadata: &'static Metadata<'static>,
    /// A [`Demand`].
    demand: AtomicU8,
    /// See [`Callsite::was_ever_ours_alone`].
    was_ever_ours_alone: AtomicBool,
    /// An untyped marker. It lists the callsite before any hit has shown the types of its fields,
    /// and its gate stands for those of the shapes. `None` if the process had no room for it.
    switch: OnceLock<Option<Marker>>,
    shapes: Chain<Shape>,
    /// The place of the field `traceparent`, if it has one.
    pub traceparent: Option<u32>,
}

/// When the program's own subscriber, or its other layers, want a callsite.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    Never,
    Sometimes,
    Always,
}

impl From<Interest> for Demand {
    fn from(interest: Interest) -> Self {
        if interest.is_never() {
            Self::Never
        } else if interest.is_always() {
            Self::Always
        } else {
            Self::Sometimes
        }
    }
}

/// A marker's fields have fixed types, and a callsite's do not: one may be absent, or generic. So
/// a callsite has a marker site, under one name, for each shape that its values have taken.
struct Shape {
    form: Form,
    columns: Box<[Column]>,
    /// `None` if the process had no room for it.
    marker: Option<Marker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Instant,
    Span,
    /// Values that are added to a span.
    Late,
}

impl Callsite {
    fn new(metadata: &'static Metadata<'static>) -> Self {
        Self {
            metadata,
            demand: AtomicU8::new(Demand::Sometimes as u8),
            was_ever_ours_alone: AtomicBool::new(false),
            switch: OnceLock::new(),
            shapes: Chain::new(),
            traceparent: metadata.fields().field(traceparent::FIELD).map(|it| it.index() as u32),
        }
    }

    #[inline]
    pub fn metadata(&self) -> &'static Metadata<'static> {
        self.metadata
    }

    #[inline]
    pub fn demand(&self) -> Demand {
        match self.demand.load(Relaxed) {
            demand if demand == Demand::Never as u8 => Demand::Never,
            demand if demand == Demand::Always as u8 => Demand::Always,
            _ => Demand::Sometimes,
        }
    }

    pub fn set_demand(&self, demand: Demand) {
        self.demand.store(demand as u8, Relaxed);
    }

    /// Whether a hit has been enabled for a trace although the program's subscriber refused it.
    #[inline]
    pub fn was_ever_ours_alone(&self) -> bool {
        self.was_ever_ours_alone.load(Relaxed)
    }

    #[inline]
    pub fn set_was_ours_alone(&self) {
        // Only the first hit writes, so that threads go on sharing the cache line.
        if !self.was_ever_ours_alone() {
            self.was_ever_ours_alone.store(true, Relaxed);
        }
    }

    /// No hit has shown the types of its fields yet.
    #[inline]
    pub fn is_untyped(&self) -> bool {
        self.shapes.iter().next().is_none()
    }

    /// Whether a trace or a probe wants it. The first call lists it.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.switch.get().unwrap_or_else(|| self.list()).as_ref().is_some_and(Marker::is_enabled)
    }

    /// It is listed and off, and the program's subscriber never wants it.
    #[inline]
    pub fn is_unwanted(&self) -> bool {
        self.demand() == Demand::Never
            && matches!(self.switch.get(), Some(Some(switch)) if !switch.is_enabled())
    }

    #[cold]
    pub fn list(&self) -> &Option<Marker> {
        if let Some(switch) = self.switch.get() {
            return switch;
        }
        // A guard records nothing, so it has no fields to show.
        let count = if name::is_guard(self.metadata) { 0 } else { self.metadata.fields().len() };
        let columns =
            (0..count.min(limits::FIELDS) as u32).map(|field| Column { field, kind: Kind::Text });
        let form = if self.metadata.is_span() && !name::is_guard(self.metadata) {
            Form::Span
        } else {
            Form::Instant
        };
        // It is built with nothing held, since an allocator may reach a callsite.
        let switch =
            self.describe(form, columns).and_then(|builder| builder.untyped().build().ok());
        self.switch.get_or_init(|| switch)
    }

    #[inline]
    pub fn marker(&self, form: Form, columns: &[Column]) -> Option<&Marker> {
        let fits = |shape: &Shape| shape.form == form && *shape.columns == *columns;
        let build = || self.describe(form, columns.iter().copied())?.build().ok();
        let make = || Shape { form, columns: columns.into(), marker: build() };
        self.shapes.find_or_add(fits, make).marker.as_ref()
    }

    #[cold]
    fn describe(&self, form: Form, columns: impl Iterator<Item = Column>) -> Option<MarkerBuilder> {
        let metadata = self.metadata;
        let mut builder = Marker::builder(&name::channel(metadata), &name::event(metadata))
            .location(metadata.file().unwrap_or_default(), metadata.line().unwrap_or(0))
            .level(match *metadata.level() {
                Level::ERROR => ust::Level::Error,
                Level::WARN => ust::Level::Warn,
                Level::INFO => ust::Level::Info,
                Level::DEBUG => ust::Level::Debug,
                Level::TRACE => ust::Level::Trace,
            });
        let mut taken = Vec::new();
        for column in columns {
            let name =
                name::field(metadata.fields().iter().nth(column.field as usize)?.name(), &taken);
            builder = builder.field(&name, column.kind.field_type());
            taken.push(name);
        }
        Some(match form {
            Form::Instant => builder,
            Form::Span => builder.span(),
            Form::Late => builder.late(),
        })
    }
}
