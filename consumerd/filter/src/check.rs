//! Says what is wrong with a filter, given the markers that it is for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ust_abi::catalog::{Form, Site};
use ust_abi::filter::{Binary, BindError, Expr, Problem, Program, Schema, Shape, Term, WILDCARD};
use ust_abi::pattern::glob;
use ust_ctf::{Class, Label, Outcome, Role};

use crate::condition::shape_of;
use crate::nearest;
use crate::parse::FilterError;

static OUTCOMES: LazyLock<Vec<Label>> = LazyLock::new(Outcome::labels);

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
    let untyped_late = Vec::from_iter(named_late.iter().map(|field| (field.0, Shape::Absent)));
    let bind = |mut fields: Vec<_>| {
        if reach == Reach::Requests {
            fields.extend(expr.fields().map(|(name, _)| (name, Shape::Absent)));
        }
        Program::bind(expr, &fields.into_iter().collect())
    };
    let mut known =
        BTreeSet::from_iter(late.iter().map(|it| it.0).filter(|_| reach != Reach::Fields));
    let (mut fits_one, mut first_mismatch) = (false, None);
    // The names that some marker has, with a type that suits the filter.
    let mut usable = BTreeSet::new();
    for marker in &markers {
        let fields = marker.reachable(reach, &named_late);
        known.extend(fields.iter().map(|field| field.0));
        match bind(fields.clone()) {
            Ok(_) => {
                fits_one = true;
                usable.extend(fields.iter().map(|field| field.0));
            }
            Err(refusal) if first_mismatch.is_none() => {
                let is_own = bind(marker.reachable(reach, &untyped_late)).is_err();
                first_mismatch = mismatch(is_own.then_some(marker.name), refusal);
            }
            Err(_) => {}
        }
    }
    let error = |(offset, message): (u32, String)| {
        Err(FilterError { message, text: expr.text.clone(), offset: offset as usize })
    };
    if let Some(mistake) = misused_fact(expr, reach, &markers, more_to_come) {
        return error(mistake);
    }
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

/// Finds a comparison of `outcome`, `marker` or `trace_id` that could never hold.
fn misused_fact(
    expr: &Expr,
    reach: Reach,
    markers: &[Marker<'_>],
    more_to_come: bool,
) -> Option<(u32, String)> {
    let is_fact = |name: &str| !markers.iter().flat_map(|it| &it.fields).any(|it| it.0 == name);
    expr.terms.windows(3).find_map(|terms| {
        let [(Term::Field(name), _), (value, offset), (Term::Binary(Binary::Eq | Binary::Ne), _)] =
            terms
        else {
            return None;
        };
        let why = match (name.as_str(), value, reach) {
            ("outcome", Term::Field(word), _) if OUTCOMES.iter().any(|it| it.0 == *word) => {
                format!("an outcome needs quotes, as in {word:?}")
            }
            ("marker", Term::Text(pattern), Reach::Requests) if !more_to_come => {
                let mut names = markers.iter().map(|marker| marker.name);
                let typed = String::from_utf8_lossy(pattern).replace('\u{FFFD}', "*");
                let fits = |name: &str| glob(typed.as_bytes(), name.as_bytes());
                let hint = nearest::hint(&typed, names.clone());
                (!names.any(fits)).then(|| format!("there is no marker {typed:?}{hint}"))?
            }
            ("trace_id", Term::Text(id), Reach::Requests) => {
                let is_possible = (id.len() == 32 || id.contains(&WILDCARD))
                    && id.iter().all(|it| matches!(*it, b'0'..=b'9' | b'a'..=b'f' | WILDCARD));
                (!is_possible)
                    .then_some("a trace id is 32 hexadecimal digits, in lower case")?
                    .into()
            }
            _ => return None,
        };
        is_fact(name).then_some((*offset, why))
    })
}

/// With no `marker`, a late field is at fault.
fn mismatch(
    marker: Option<&str>,
    BindError { problem, offset }: BindError,
) -> Option<(u32, String)> {
    let why = match problem {
        Problem::NoSuchField(_) => return None,
        Problem::Mismatch(why) => why.to_owned(),
        Problem::NoSuchLabel { label, known } => {
            let hint = nearest::hint(&label, known.iter().map(String::as_str));
            format!("there is no label {label:?}{hint}")
        }
    };
    let place = marker.map_or("a span's late fields".to_owned(), |name| format!("{name:?}"));
    Some((offset, format!("in {place}, {why}")))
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
        ("level", _) => "a marker's level is no field; `record --level` chooses by it".to_owned(),
        ("trace_id" | "marker", _) if reach != Reach::Requests => {
            format!("only --where knows {name:?}")
        }
        _ => format!("no marker has a field {name:?}{}", nearest::hint(name, known)),
    }
}
