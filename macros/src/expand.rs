//! Generates a marker site.
//!
//! A field's type is known only to the compiler, and only from an expression that must not run
//! while the marker is off. So the site is a pair of generic functions: one finds the gate, and
//! infers its types from the later call to the other, which records. The tracer's `site!` macro
//! defines them, since it knows the target.

use std::fmt::Write;

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use ust_abi::catalog::{Form, Scalar};
use ust_abi::format::Takes;

use crate::fields::{Capture, Field};
use crate::marker::Marker;
use crate::tokens::has_word;

/// The variable that holds the handle of the span to which late fields go.
fn handle() -> Ident {
    Ident::new("__ust_handle", Span::mixed_site())
}

/// `span` is a span or its handle.
pub fn late_site(tracer: &Ident, marker: &Marker, span: &syn::Expr) -> TokenStream {
    let (handle, site) = (handle(), site(tracer, marker, Form::Late));
    quote!({
        let #handle: #tracer::SpanHandle = #span.handle();
        #site
    })
}

/// `tracer` is the `$crate` of the tracer.
pub fn site(tracer: &Ident, marker: &Marker, form: Form) -> TokenStream {
    let count = marker.fields.len();
    let types = (0..count).map(|at| format_ident!("F{at}"));
    // Each field's index, and the offsets of its word and its tail among the arguments.
    let places = (0..count).map(|at| [at, 16 * at, 16 * at + 8].map(Literal::usize_unsuffixed));
    let places = places.map(|numbers| quote!(#(#numbers)*));
    let locals: Vec<_> =
        (0..count).map(|at| Ident::new(&format!("__ust_field{at}"), Span::mixed_site())).collect();
    let awaits = marker.fields.iter().any(|field| has_word(field.value.to_token_stream(), "await"));
    let values = marker.fields.iter().map(|field| capture(field, awaits));
    let site = Ident::new("__ust_pass", Span::mixed_site());

    let place = marker.name.span.unwrap();
    let (channel, event) = (&marker.name.channel, &marker.name.event);
    let head =
        [format!("{channel}/{event}"), place.file(), marker.format.clone().unwrap_or_default()];
    let strings = directive(head.iter().chain(marker.fields.iter().map(|field| &field.name)));
    let usdt_name = directive([channel, event].into_iter());
    let (line, code) = (place.line() as u32, form as u8);
    let (level, is_state, warning) = (marker.level, u8::from(marker.is_state), &marker.warning);

    let fire = |deed, first_argument| {
        quote! {
            __ust_private::cold_path();
            match (#(#values,)*) {
                (#(#locals,)*) => #site.#deed(#first_argument __ust_arguments(&#site, (#(#locals,)*))),
            }
        }
    };
    let body = match form {
        Form::Instant => {
            let fire = fire(quote!(mark), quote!());
            quote!(if #site.is_on() { #fire })
        }
        Form::Span => {
            let fire = fire(quote!(begin), quote!());
            quote!(if #site.is_on() { #fire } else { #tracer::Span::none() })
        }
        Form::Late => {
            let handle = handle();
            let fire = fire(quote!(record), quote!(#handle,));
            quote!(if #handle.is_recorded() { #fire })
        }
        Form::Query => quote!(#site.is_on()),
    };
    quote!({
        #warning
        // A path that began with `$crate` would draw errors to the whole marker.
        use #tracer::__private as __ust_private;
        #tracer::__site!(#code, #level, #is_state, #line, #count, #strings, #usdt_name, #(#types #locals #places)*);
        let #site = __ust_site();
        #body
    })
}

/// An expression that checks the value's type, and blames the user's tokens if it is wrong.
fn capture(field: &Field, awaits: bool) -> TokenStream {
    let (value, span) = (&field.value, field.value.span());
    let mut borrowed = quote_spanned!(span.resolved_at(Span::call_site())=> &(#value));
    let mut call = |function: &str| {
        let function = Ident::new(function, span);
        borrowed = quote_spanned!(span=> __ust_private::#function(#borrowed));
        borrowed.clone()
    };
    match field.capture {
        Capture::Typed => call("typed"),
        Capture::Converted(Takes::Signed | Takes::Unsigned | Takes::Errno) => call("integer"),
        Capture::Converted(Takes::Float) => call("float"),
        Capture::Converted(Takes::Char) => call("character"),
        Capture::Converted(Takes::Text) => call("text"),
        Capture::Converted(Takes::Pointer) => call("pointer"),
        Capture::Display => formatted(&call("display"), awaits),
        Capture::Debug => formatted(&call("debug"), awaits),
        Capture::Prefixed(prefix) => {
            let bits = call("bits");
            let stored = format_ident!("{}", Scalar::integer(prefix.bytes, prefix.signed).name());
            let stored = quote!(::core::primitive::#stored);
            let order = if prefix.network { quote!(#stored::from_be) } else { quote!() };
            quote!(&#order(#bits as #stored))
        }
    }
}

/// If a field awaits, a statement ends the value's temporaries as soon as its text is made, since
/// they may not be `Send`. Other markers are spared the copy of the text that this costs.
fn formatted(text: &TokenStream, awaits: bool) -> TokenStream {
    let local = Ident::new("__ust_text", Span::mixed_site());
    if awaits { quote!(&{ let #local = #text; #local }) } else { quote!(&#text) }
}

/// An assembler directive for the strings, each with its NUL. Escaping all but letters and digits
/// keeps users' text from meaning anything to the assembler, or to `asm!`.
fn directive<'a>(strings: impl Iterator<Item = &'a String>) -> String {
    let mut out = String::from(".ascii \"");
    for byte in strings.flat_map(|string| string.bytes().chain([0])) {
        if byte.is_ascii_alphanumeric() {
            out.push(byte.into());
        } else {
            write!(out, "\\{byte:03o}").expect("writing to a string cannot fail");
        }
    }
    out + "\""
}
