//! The macros of the ust tracer. They are documented where programs find them, in `ust`.

#![forbid(unsafe_code)]

mod derive;
mod expand;
mod instrument;
mod marker;

use proc_macro::TokenStream;
use syn::parse_macro_input;
use ust_abi::catalog::Form;

use crate::marker::{Marker, Name};

#[proc_macro]
pub fn trace_mark(input: TokenStream) -> TokenStream {
    expand::site(&parse_macro_input!(input as Marker), Form::Instant).into()
}

#[proc_macro]
pub fn trace_span(input: TokenStream) -> TokenStream {
    expand::site(&parse_macro_input!(input as Marker), Form::Span).into()
}

#[proc_macro]
pub fn enabled(input: TokenStream) -> TokenStream {
    let name = parse_macro_input!(input as Name);
    expand::site(&Marker { name, format: None, fields: Vec::new() }, Form::Query).into()
}

#[proc_macro_attribute]
pub fn instrument(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let arguments = parse_macro_input!(arguments as instrument::Arguments);
    instrument::expand(arguments, parse_macro_input!(item)).into()
}

#[proc_macro_derive(Field)]
pub fn derive_field(item: TokenStream) -> TokenStream {
    derive::field(&parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}
