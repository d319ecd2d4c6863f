//! Says what is wrong with a filter, given the markers that it is for.

use std::collections::BTreeSet;

use ust_abi::catalog::{Form, Site};
use ust_abi::filter::{Expr, Problem, Program, Schema, Shape, Term};

use crate::nearest;
use crate::parse::FilterError;

/// Where a filter runs, which decides what it can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// In the program, before the ring.
    Fields,
    /// In a trigger or a reader, which also know `interval`, and a span's `duration`.
    FieldsAndTimes,
}

impl Reach {
    /// A field of the same name comes first, and so wins.
    pub(crate) fn widen<'a>(self, mut schema: Schema<'a>, is_span: bool) -> Schema<'a> {
        if self == Self::FieldsAndTimes {
            schema.0.push(("interval", Shape::Unsigned));
            schema.0.extend(is_span.then_some(("duration", Shape::Unsigned)));
        }
        schema
    }

    fn schema(self, site: &Site) -> Schema<'_> {
        self.widen(Schema::of_site(site), site.form == Form::Span)
    }
}

/// Fails if no marker has all the filter's fields, or if one has them with the wrong types. With
/// `more_to_come`, only the second is an error.
pub fn check<'a>(
    expr: &Expr,
    markers: impl Iterator<Item = (&'a str, Schema<'a>)>,
    more_to_come: bool,
) -> Result<(), FilterError> {
    check_markers(expr, markers, std::iter::empty(), more_to_come)
}

/// The same for the sites of a catalog. An untyped site fits if it has the filter's fields.
pub fn check_sites<'a>(
    expr: &Expr,
    reach: Reach,
    sites: impl Iterator<Item = &'a Site>,
    more_to_come: bool,
) -> Result<(), FilterError> {
    let (untyped, typed): (Vec<_>, Vec<_>) = sites.partition(|site| site.is_untyped);
    let typed = typed.into_iter().map(|site| (site.name.as_str(), reach.schema(site)));
    check_markers(expr, typed, untyped.into_iter().map(|site| reach.schema(site)), more_to_come)
}

fn check_markers<'a>(
    expr: &Expr,
    markers: impl Iterator<Item = (&'a str, Schema<'a>)>,
    untyped: impl Iterator<Item = Schema<'a>>,
    more_to_come: bool,
) -> Result<(), FilterError> {
    let error = |offset: u32, message| FilterError {
        message,
        text: expr.text.clone(),
        offset: offset as usize,
    };
    let (mut fits_one, mut known) = (more_to_come, BTreeSet::new());
    for (marker, schema) in markers {
        known.extend(schema.0.iter().map(|field| field.0));
        match Program::bind(expr, &schema).map_err(|refusal| (refusal.problem, refusal.offset)) {
            Ok(_) => fits_one = true,
            Err((Problem::NoSuchField(_), _)) => {}
            Err((Problem::Mismatch(why), offset)) => {
                return Err(error(offset, format!("in {marker:?}, {why}")));
            }
            Err((Problem::NoSuchLabel { label, known }, offset)) => {
                let hint = nearest::hint(&label, known.iter().map(String::as_str));
                return Err(error(
                    offset,
                    format!("in {marker:?}, there is no label {label:?}{hint}"),
                ));
            }
        }
    }
    let mut fields = expr.terms.iter().filter_map(|(term, at)| {
        if let Term::Field(name) = term { Some((name.as_str(), *at)) } else { None }
    });
    for schema in untyped {
        let names = || schema.0.iter().map(|field| field.0);
        known.extend(names());
        fits_one |= fields.clone().all(|field| names().any(|name| name == field.0));
    }
    match fields.find(|field| !known.contains(field.0)) {
        _ if fits_one => Ok(()),
        Some((name @ ("duration" | "interval"), offset)) if !known.contains("interval") => {
            Err(error(
                offset,
                format!(
                    "only triggers and readers know {name:?}; use --trigger, or `ustctl view --filter`"
                ),
            ))
        }
        Some(("duration", offset)) => Err(error(
            offset,
            "only a span has a duration, and none of these markers is one".to_owned(),
        )),
        Some((name, offset)) => Err(error(
            offset,
            format!("no marker has a field {name:?}{}", nearest::hint(name, known)),
        )),
        None => Err(error(0, "no marker has all of these fields".to_owned())),
    }
}
