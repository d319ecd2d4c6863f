//! A callsite's markers, and the way to them that takes no lock.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing_core::{Level, Metadata};
use ust::Marker;

use crate::name;
use crate::values::Column;

const BUCKETS: usize = 1 << 11;

/// A list that only grows.
struct Chain<T>(OnceLock<Box<(T, Chain<T>)>>);

impl<T> Chain<T> {
    const fn new() -> Self {
        Self(OnceLock::new())
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &T> {
        let mut rest = self;
        std::iter::from_fn(move || {
            let (item, next) = &**rest.0.get()?;
            rest = next;
            Some(item)
        })
    }

    /// `make` runs with nothing held, so it may itself reach a callsite.
    #[inline]
    fn find_or_add(&self, fits: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        let mut rest = self;
        loop {
            let (item, next) = &**rest.0.get().unwrap_or_else(|| {
                let link = Box::new((make(), Self::new()));
                rest.0.get_or_init(|| link)
            });
            if fits(item) {
                return item;
            }
            rest = next;
        }
    }
}

/// By the address of their metadata. Their identifiers will not do: those of `log`'s levels are equal.
pub struct Callsites(Box<[Chain<Callsite>]>);

impl Default for Callsites {
    fn default() -> Self {
        Self((0..BUCKETS).map(|_| Chain::new()).collect())
    }
}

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
        let spread = (ptr::from_ref(metadata).addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        &self.0[(spread >> (64 - BUCKETS.ilog2())) as usize]
    }
}

pub struct Callsite {
    metadata: &'static Metadata<'static>,
    /// No other layer ever wants it. Relaxed: it guards no other memory.
    is_ours_alone: AtomicBool,
    shapes: Chain<Shape>,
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
}

impl Callsite {
    fn new(metadata: &'static Metadata<'static>) -> Self {
        let callsite =
            Self { metadata, is_ours_alone: AtomicBool::new(false), shapes: Chain::new() };
        if name::is_guard(metadata) {
            callsite.marker(Form::Instant, &[]);
        }
        callsite
    }

    #[inline]
    pub fn is_ours_alone(&self) -> bool {
        self.is_ours_alone.load(Relaxed)
    }

    pub fn set_ours_alone(&self, is_ours_alone: bool) {
        self.is_ours_alone.store(is_ours_alone, Relaxed);
    }

    /// It has no marker yet, since its values have not been seen.
    #[inline]
    pub fn is_new(&self) -> bool {
        self.shapes.0.get().is_none()
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.shapes.iter().any(|shape| shape.marker.as_ref().is_some_and(Marker::is_enabled))
    }

    pub fn marker(&self, form: Form, columns: &[Column]) -> Option<&Marker> {
        let fits = |shape: &Shape| shape.form == form && *shape.columns == *columns;
        let make = || Shape { form, columns: columns.into(), marker: self.build(form, columns) };
        self.shapes.find_or_add(fits, make).marker.as_ref()
    }

    #[cold]
    fn build(&self, form: Form, columns: &[Column]) -> Option<Marker> {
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
            let name = name::field(metadata.fields().iter().nth(column.field)?.name(), &taken);
            builder = builder.field(&name, column.kind.field_type());
            taken.push(name);
        }
        if form == Form::Span { builder.span() } else { builder }.build().ok()
    }
}
