//! `<ust/runtime.h>`: markers that are made while the program runs.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::slice;

use tracer::__private::{Argument, CheckersPaused, KeepErrno, RuntimeSite};
use tracer::Span;
use ust_abi::catalog::{self, Form, Kind, LEVELS, Scalar, Site};
use ust_abi::{limits, pattern};

use crate::detached::DetachedSpan;
use crate::gather::gather;
use crate::plan::{Plan, Source};
use crate::plans;

/// `struct ust_marker`.
pub struct Marker {
    site: RuntimeSite,
    plan: &'static Plan<'static>,
}

/// `struct ust_field_description`.
#[repr(C)]
struct FieldDescription {
    name: *const c_char,
    kind: c_int,
}

/// `struct ust_marker_description`.
#[repr(C)]
pub struct Description {
    channel: *const c_char,
    event: *const c_char,
    fields: *const FieldDescription,
    field_count: usize,
    is_span: c_int,
    level: c_int,
    file: *const c_char,
    line: c_uint,
}

/// `union ust_value`.
#[repr(C)]
pub union Value {
    word: u64,
    /// An address and a length.
    slice: [usize; 2],
}

/// # Safety
/// It is null, or a C string.
unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller vouches.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

impl Description {
    /// `None` if it breaks a rule.
    ///
    /// # Safety
    /// Each of its pointers is null, or valid.
    unsafe fn site(&self) -> Option<Site> {
        // SAFETY: as the caller vouches.
        let text = |pointer| unsafe { text(pointer) };
        let part = |pointer| text(pointer).filter(|name| pattern::is_name_part(name));
        let described = match self.field_count {
            0 => &[][..],
            // SAFETY: as the caller vouches.
            ..=limits::FIELDS if !self.fields.is_null() => unsafe {
                slice::from_raw_parts(self.fields, self.field_count)
            },
            _ => return None,
        };
        let mut fields = Vec::<catalog::Field>::new();
        for field in described {
            let is_free =
                |name: &String| !name.is_empty() && fields.iter().all(|it| it.name != *name);
            let is_offered = |kind: &Kind| match *kind {
                Kind::List(element) => element as u8 <= Scalar::Bool as u8,
                _ => matches!(kind, Kind::Scalar(_) | Kind::Text),
            };
            let kind = Kind::from_code(field.kind.try_into().ok()?).filter(is_offered)?;
            fields.push(catalog::Field::new(text(field.name).filter(is_free)?, kind));
        }
        Some(Site {
            name: format!("{}/{}", part(self.channel)?, part(self.event)?),
            file: text(self.file).unwrap_or_default(),
            line: self.line,
            form: if self.is_span != 0 { Form::Span } else { Form::Instant },
            is_detached: true,
            level: u8::try_from(self.level)
                .ok()
                .filter(|&level| usize::from(level) <= LEVELS.len())?,
            fields,
            ..Site::default()
        })
    }
}

impl Marker {
    /// # Safety
    /// There is a value for each field, in the member that suits its type.
    unsafe fn with_arguments<T>(
        &self,
        values: *const Value,
        record: impl FnOnce(&[Argument]) -> T,
    ) -> T {
        let mut words = [0; 2 * limits::FIELDS + 1];
        // SAFETY: as the caller vouches. The words are then those that the plan was made for.
        unsafe {
            for field in self.plan.fields {
                let value = &*values.add(field.at);
                match field.source {
                    Source::Slice { length_at, .. } => {
                        (words[field.at], words[length_at]) =
                            (value.slice[0] as u64, value.slice[1] as u64);
                    }
                    _ => words[field.at] = value.word,
                }
            }
            gather(self.plan, &words, record)
        }
    }
}

/// # Safety
/// Each pointer of the description is null, or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_marker_create(
    description: Option<&Description>,
    marker: &mut MaybeUninit<Option<Box<Marker>>>,
) -> c_int {
    ust_cancel::link();
    let (_errno, _paused, marker) = (KeepErrno::new(), CheckersPaused::begin(), marker.write(None));
    // SAFETY: as the caller vouches.
    let Some(described) = description.and_then(|it| unsafe { it.site() }) else {
        return libc::EINVAL;
    };
    let Some(site) = RuntimeSite::new(&described) else { return libc::ENOSPC };
    let plan = plans::share(Plan::of_kinds(
        described.fields.iter().map(|field| field.kind),
        &mut Vec::new(),
    ));
    *marker = Some(Box::new(Marker { site, plan }));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ust_marker_destroy(marker: Option<Box<Marker>>) {
    let (_errno, _paused) = (KeepErrno::new(), CheckersPaused::begin());
    drop(marker);
}

#[unsafe(no_mangle)]
pub extern "C" fn ust_marker_enabled(marker: Option<&Marker>) -> c_int {
    marker.is_some_and(|marker| marker.site.is_on()).into()
}

/// # Safety
/// There is a value for each field, in the member that suits its type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_marker_emit(marker: Option<&Marker>, values: *const Value) {
    if let Some(marker) = marker.filter(|marker| marker.site.is_on()) {
        // SAFETY: as the caller vouches.
        unsafe { marker.with_arguments(values, |arguments| marker.site.mark(0, arguments)) };
    }
}

/// # Safety
/// As for [`ust_marker_emit`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ust_marker_begin(
    marker: Option<&Marker>,
    values: *const Value,
    span: &mut MaybeUninit<DetachedSpan>,
) {
    // SAFETY: as the caller vouches.
    let begin = |marker: &Marker| unsafe {
        marker.with_arguments(values, |arguments| marker.site.begin(arguments))
    };
    span.write(DetachedSpan::new(
        marker.filter(|marker| marker.site.is_on()).map_or(Span::none(), begin),
    ));
}
