//! `#[instrument]`: a span for each call.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{ItemFn, ReturnType, parenthesized, parse_quote};
use ust_abi::catalog::Form;

use crate::expand;
use crate::marker::{self, Field, Marker, Name};

syn::custom_keyword!(fields);

pub struct Arguments {
    name: Option<Name>,
    fields: Vec<Field>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let at_fields = input.peek(fields) && input.peek2(syn::token::Paren);
        let name = if input.is_empty() || at_fields { None } else { Some(input.parse()?) };
        if input.is_empty() {
            return Ok(Self { name, fields: Vec::new() });
        }
        input.parse::<fields>()?;
        let list;
        parenthesized!(list in input);
        input.parse::<Option<syn::Token![,]>>()?;
        Ok(Self { name, fields: marker::named_fields(&list)? })
    }
}

pub fn expand(arguments: Arguments, mut function: ItemFn) -> TokenStream {
    let name = arguments.name.unwrap_or_else(|| Name {
        channel: std::env::var("CARGO_CRATE_NAME").unwrap_or_else(|_| "crate".to_owned()),
        event: function.sig.ident.unraw().to_string(),
        span: function.sig.ident.span(),
    });
    let begin = expand::site(&Marker { name, format: None, fields: arguments.fields }, Form::Span);
    let (span, body) = (Ident::new("span", Span::mixed_site()), &function.block.stmts);
    *function.block = if function.sig.asyncness.is_some() {
        let hint = return_hint(&function.sig.output);
        parse_quote!({
            let #span = #begin;
            #span.instrument(async move { #hint #(#body)* }).await
        })
    } else {
        parse_quote!({
            let #span = #begin;
            #(#body)*
        })
    };
    quote!(#function)
}

/// Tells an async block the function's return type, so that `?` and coercions work as before.
fn return_hint(output: &ReturnType) -> TokenStream {
    fn is_opaque(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            proc_macro2::TokenTree::Ident(word) => word == "impl",
            proc_macro2::TokenTree::Group(group) => is_opaque(group.stream()),
            _ => false,
        })
    }
    match output {
        ReturnType::Type(_, ty)
            if !is_opaque(quote!(#ty)) && !matches!(**ty, syn::Type::Never(_)) =>
        {
            quote!(if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#ty> {
                return never;
            })
        }
        _ => quote!(),
    }
}
