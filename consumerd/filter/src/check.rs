//! Says what is wrong with a filter, given the markers that it is for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ust_abi::catalog::{Form, Site};
use ust_abi::filter::{BindError, Expr, Problem, Program, Schema, Shape};
use ust_ctf::{Class, Outcome, Role};

use crate::condition::shape_of;
use crate::nearest;
use crate::parse::FilterError;

static OUTCOMES: LazyLock<Vec<(String, i64)>> = LazyLock::new(Outcome::labels);

/// Where a filter runs, which decides what it can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// In the program, before the ring.
    Fields,
    /// In a trigger or `view --filter`, which also know late fields, `interval`, and a span's
    /// `duration` and `outcome`.
    Spans,
    /// As `--where`, which knows `trace_id` and `marker` in place of `interval`. No one marker need
    /// have all its fields.
    Requests,
}

/// A site or a class, as a filter sees it.
pub struct Marker<'a> {
    name: &'a str,
    form: Form,
    fields: Vec<(&'a str, Shape<'a>)>,
}

impl<'a> Marker<'a> {
    /// The fields of an untyped site suit any use.
    pub fn of_site(site: &'a Site) -> Self {
        let mut fields = Schema::of_site(site).fields;
        fields.iter_mut().filter(|_| site.is_untyped).for_each(|field| field.1 = Shape::Absent);
        Self { name: &site.name, form: site.form, fields }
    }

    /// `None` for the end of a span, which adds no field.
    pub fn of_class(class: &'a Class) -> Option<Self> {
        let form = match class.role {
            Role::Instant => Form::Instant,
            Role::Begin => Form::Span,
            Role::Late => Form::Late,
            Role::End => return None,
        };
        let fields = class.fields.iter().map(|field| (field.name.as_str(), shape_of(&field.ty)));
        Some(Self { name: &class.name, form, fields: fields.collect() })
    }

    /// With all that a filter can name beside its own fields. Those come first, and so win.
    fn reachable(&self, reach: Reach, late: &[(&'a str, Shape<'a>)]) -> Vec<(&'a str, Shape<'a>)> {
        let mut fields = self.fields.clone();
        match reach {
            Reach::Fields => return fields,
            Reach::Spans => fields.push(("interval", Shape::Unsigned)),
            Reach::Requests => fields.extend([("trace_id", Shape::Text), ("marker", Shape::Text)]),
        }
        if self.form == Form::Span {
            fields.extend_from_slice(late);
            fields.extend([("duration", Shape::Unsigned), ("outcome", Shape::Enum(&OUTCOMES))]);
        }
        fields
    }
}

/// Fails if no marker has the filter's fields, or if their types do not suit it. With
/// `more_to_come`, only the second is an error.
pub fn check<'a>(
    expr: &Expr,
    reach: Reach,
    markers: impl Iterator<Item = Marker<'a>>,
    more_to_come: bool,
) -> Result<(), FilterError> {
    // A site does not say to which spans it adds its fields.
    let (late, markers): (Vec<_>, Vec<_>) = markers.partition(|marker| marker.form == Form::Late);
    let late = Vec::from_iter(late.into_iter().flat_map(|marker| marker.fields));
    let named_late = late.iter().filter(|field| expr.fields().any(|it| it.0 == field.0));
    let named_late = Vec::from_iter(named_late.copied());
    let mut known =
        BTreeSet::from_iter(late.iter().map(|it| it.0).filter(|_| reach != Reach::Fields));
    let (mut fits_one, mut first_mismatch) = (false, None);
    // The names that some marker has, with a type that suits the filter.
    let mut usable = BTreeSet::new();
    for marker in &markers {
        let mut fields = marker.reachable(reach, &named_late);
        known.extend(fields.iter().map(|field| field.0));
        let own = fields.len();
        if reach == Reach::Requests {
            fields.extend(expr.fields().map(|(name, _)| (name, Shape::Absent)));
        }
        match Program::bind(expr, &fields.iter().copied().collect()) {
            Ok(_) => {
                fits_one = true;
                usable.extend(fields[..own].iter().map(|field| field.0));
            }
            Err(refusal) => first_mismatch = first_mismatch.or(mismatch(marker.name, refusal)),
        }
    }
    let error = |(offset, message): (u32, String)| {
        Err(FilterError { message, text: expr.text.clone(), offset: offset as usize })
    };
    // `--where` is for all markers at once, and those may well differ in the type of a name.
    let is_tolerated = reach == Reach::Requests
        && expr.fields().all(|(name, _)| usable.contains(name) || !known.contains(name));
    if let Some(mismatch) = first_mismatch.filter(|_| !is_tolerated) {
        return error(mismatch);
    }
    match expr.fields().find(|field| !known.contains(field.0)) {
        _ if more_to_come => Ok(()),
        Some((name, offset)) => {
            let is_late = late.iter().any(|field| field.0 == name);
            error((offset, why_unknown(name, is_late, reach, known)))
        }
        None if fits_one => Ok(()),
        None => error((0, "no marker has all of these fields".to_owned())),
    }
}

fn mismatch(marker: &str, BindError { problem, offset }: BindError) -> Option<(u32, String)> {
    let why = match problem {
        Problem::NoSuchField(_) => return None,
        Problem::Mismatch(why) => why.to_owned(),
        Problem::NoSuchLabel { label, known } => {
            let hint = nearest::hint(&label, known.iter().map(String::as_str));
            format!("there is no label {label:?}{hint}")
        }
    };
    Some((offset, format!("in {marker:?}, {why}")))
}

fn why_unknown(name: &str, is_late: bool, reach: Reach, known: BTreeSet<&str>) -> String {
    match (name, reach) {
        _ if is_late => format!(
            "a span gets {name:?} after it has begun, which is too late for --filter; use --where"
        ),
        ("duration" | "interval" | "outcome", Reach::Fields) => format!(
            "only triggers and readers know {name:?}; use --where, --trigger, or `ustctl view --filter`"
        ),
        ("duration", _) => {
            "only a span has a duration, and none of these markers is one".to_owned()
        }
        ("outcome", _) => "only a span has an outcome, and none of these markers is one".to_owned(),
        ("trace_id" | "marker", _) if reach != Reach::Requests => {
            format!("only --where knows {name:?}")
        }
        _ => format!("no marker has a field {name:?}{}", nearest::hint(name, known)),
    }
}
