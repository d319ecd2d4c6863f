//! `#[derive(Field)]`, for enums without fields.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error};

pub fn field(item: &DeriveInput) -> syn::Result<TokenStream> {
    const ADVICE: &str = "`Field` is derived only for enums without fields; implement it by hand, or record with `%` or `?`";
    let Data::Enum(data) = &item.data else { return Err(Error::new(item.ident.span(), ADVICE)) };
    if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
        return Err(Error::new_spanned(&variant.fields, ADVICE));
    }
    let name = &item.ident;
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let labels: Vec<_> = variants.iter().map(|variant| variant.unraw().to_string()).collect();
    Ok(quote! {
        impl ::ust::Field for #name {
            const TYPE: ::ust::FieldType =
                ::ust::FieldType::labelled(&[#((#labels, Self::#variants as i64)),*]);

            #[inline]
            fn value(&self) -> ::ust::Value<'_> {
                match *self {
                    #(Self::#variants => ::ust::Value::Enum(Self::#variants as i64, #labels),)*
                }
            }
        }

        impl ::ust::__private::Integer for #name {}
        impl ::ust::__private::Text for #name {}
    })
}
