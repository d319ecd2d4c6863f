//! `#[derive(Field)]`, for enums without fields.
//!
//! The derive checks the enum and expands to `trace_mark!(@ Enum Variant Variant ...)`. That call
//! has `$crate`, and writes the implementation.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Data, DeriveInput, Error, Path, Result, Token};

use crate::locate;

pub fn field(item: &DeriveInput) -> Result<TokenStream> {
    const ADVICE: &str = "`Field` is derived only for enums without fields; implement it by hand, or record with `%` or `?`";
    let Data::Enum(data) = &item.data else { return Err(Error::new(item.ident.span(), ADVICE)) };
    if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
        return Err(Error::new_spanned(&variant.fields, ADVICE));
    }
    let trace_mark = locate::tracer_macro(given_crate(item)?.as_ref(), "trace_mark");
    let (name, variants) = (&item.ident, data.variants.iter().map(|variant| &variant.ident));
    Ok(quote!(#trace_mark! { @ #name #(#variants)* }))
}

/// The path in `#[ust(crate = path)]`.
fn given_crate(item: &DeriveInput) -> Result<Option<Path>> {
    let mut given = None;
    for attribute in item.attrs.iter().filter(|attribute| attribute.path().is_ident("ust")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("the only option is `#[ust(crate = path)]`"));
            }
            given = Some(locate::parse_path(option.value()?)?);
            Ok(())
        })?;
    }
    Ok(given)
}

pub fn implement(tracer: &Ident, input: ParseStream) -> Result<TokenStream> {
    input.parse::<Token![@]>()?;
    let name: Ident = input.parse()?;
    let mut variants: Vec<Ident> = Vec::new();
    while !input.is_empty() {
        variants.push(input.parse()?);
    }
    let labels: Vec<_> = variants.iter().map(|variant| variant.unraw().to_string()).collect();
    let numbers: Vec<_> =
        variants.iter().map(|variant| quote!(Self::#variant as ::core::primitive::i64)).collect();
    Ok(quote! {
        #[automatically_derived]
        impl #tracer::Field for #name {
            const TYPE: #tracer::FieldType = #tracer::FieldType::labelled(&[#((#labels, #numbers)),*]);

            #[inline]
            fn value(&self) -> #tracer::Value<'_> {
                match *self {
                    #(Self::#variants => #tracer::Value::Enum(#numbers, #labels),)*
                }
            }
        }

        impl #tracer::__private::Integer for #name {}
        impl #tracer::__private::Text for #name {}
    })
}
