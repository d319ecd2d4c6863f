//! The macros of the ust tracer. They are documented where programs find them, in `ust`.
//!
//! A program may know the tracer by any name, or only through a crate that re-exports its macros.
//! So `ust` wraps each function-like macro in a `macro_rules!`, which passes `$crate` first. The
//! attribute and the derive cannot be wrapped: they expand to a call of one of those wrappers,
//! which [`locate`] finds.

#![forbid(unsafe_code)]

mod derive;
mod expand;
mod fields;
mod instrument;
mod locate;
mod marker;
mod tokens;
mod warning;

use proc_macro::TokenStream;
use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Result, Token, parse_macro_input};
use ust_abi::catalog::Form;

use crate::marker::Marker;

/// Takes `$crate,` off the front of the input, and gives it to `expand` with the rest.
fn with_tracer(
    input: TokenStream,
    expand: impl FnOnce(&Ident, ParseStream) -> Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let parser = |input: ParseStream| {
        let tracer = Ident::parse_any(input)?;
        input.parse::<Token![,]>()?;
        expand(&tracer, input)
    };
    parser.parse(input).unwrap_or_else(Error::into_compile_error).into()
}

#[proc_macro]
pub fn mark(input: TokenStream) -> TokenStream {
    with_tracer(input, |tracer, input| {
        if input.peek(Token![@]) {
            return derive::implement(tracer, input);
        }
        Ok(expand::site(tracer, &input.parse()?, Form::Instant))
    })
}

#[proc_macro]
pub fn state(input: TokenStream) -> TokenStream {
    with_tracer(input, |tracer, input| {
        Ok(expand::site(tracer, &Marker { is_state: true, ..input.parse()? }, Form::Instant))
    })
}

#[proc_macro]
pub fn span(input: TokenStream) -> TokenStream {
    with_tracer(input, |tracer, input| {
        if input.peek(Token![@]) && input.peek2(syn::Ident) {
            let (span, marker) = Marker::of_late_fields(input)?;
            return Ok(expand::late_site(tracer, &marker, &span));
        }
        let is_from_attribute = input.peek(Token![@]);
        let marker =
            if is_from_attribute { Marker::from_attribute(input)? } else { input.parse()? };
        Ok(expand::site(tracer, &marker, Form::Span))
    })
}

#[proc_macro]
pub fn query(input: TokenStream) -> TokenStream {
    with_tracer(input, |tracer, input| {
        Ok(expand::site(tracer, &Marker::named(input.parse()?), Form::Query))
    })
}

#[proc_macro_attribute]
pub fn instrument(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    let expanded = instrument::expand(arguments.into(), item.clone());
    // The item stays beside an error, so that its callers do not add errors of their own.
    expanded.unwrap_or_else(|error| [error.into_compile_error(), item].into_iter().collect()).into()
}

#[proc_macro_derive(Field, attributes(ust))]
pub fn derive_field(item: TokenStream) -> TokenStream {
    derive::field(&parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}
