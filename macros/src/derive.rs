//! `#[derive(Field)]`, for enums without fields, newtypes and structs.
//!
//! The derive expands to `trace_mark!(@ ITEM)`. That call has `$crate`, and writes the implementation.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Attribute, Data, DataEnum, DeriveInput, Error, Fields, Member, Path, Result, Token, Type,
    WherePredicate, parse_quote,
};

use crate::locate;

/// The traits by which a type suits a printf conversion.
const CONVERSIONS: [&str; 5] = ["Integer", "Float", "Character", "Text", "Pointer"];

pub fn field(item: &DeriveInput) -> Result<TokenStream> {
    let trace_mark = locate::tracer_macro(given_crate(item)?.as_ref(), "trace_mark");
    Ok(quote!(#trace_mark! { @ #item }))
}

fn options(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("ust"))
}

/// The path in `#[ust(crate = path)]`.
fn given_crate(item: &DeriveInput) -> Result<Option<Path>> {
    let mut given = None;
    for attribute in options(&item.attrs) {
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
    let item: DeriveInput = input.parse()?;
    let implementer = Implementer { tracer, item: &item };
    match &item.data {
        Data::Enum(data) => implementer.of_enum(data),
        Data::Struct(data) => match (&data.fields, &recorded_members(&data.fields)?[..]) {
            (Fields::Unnamed(_), [(only, ty)]) => Ok(implementer.of_newtype(only, ty)),
            (_, members) => Ok(implementer.of_struct(members)),
        },
        Data::Union(_) => Err(Error::new(item.ident.span(), "a union cannot be a `Field`")),
    }
}

/// Those without `#[ust(skip)]`.
fn recorded_members(fields: &Fields) -> Result<Vec<(Member, &Type)>> {
    let mut recorded = Vec::new();
    for (member, field) in fields.members().zip(fields) {
        for attribute in options(&field.attrs) {
            attribute.parse_nested_meta(|option| match option.path.is_ident("skip") {
                true => Ok(()),
                false => Err(option.error("the only option of a member is `#[ust(skip)]`")),
            })?;
        }
        recorded.extend(options(&field.attrs).next().is_none().then_some((member, &field.ty)));
    }
    Ok(recorded)
}

struct Implementer<'a> {
    tracer: &'a Ident,
    item: &'a DeriveInput,
}

impl Implementer<'_> {
    /// `impl name for Item where bounds { body }`.
    fn implement(
        &self,
        name: TokenStream,
        bounds: &[WherePredicate],
        body: TokenStream,
    ) -> TokenStream {
        let (mut generics, item) = (self.item.generics.clone(), &self.item.ident);
        generics.make_where_clause().predicates.extend(bounds.iter().cloned());
        let (parameters, arguments, bounds) = generics.split_for_impl();
        quote! {
            #[automatically_derived]
            impl #parameters #name for #item #arguments #bounds { #body }
        }
    }

    fn field(&self, bounds: &[WherePredicate], ty: TokenStream, value: TokenStream) -> TokenStream {
        let tracer = self.tracer;
        let body = quote! {
            const TYPE: #tracer::FieldType = #ty;

            #[inline]
            fn value(&self) -> #tracer::Value<'_> {
                #value
            }
        };
        self.implement(quote!(#tracer::Field), bounds, body)
    }

    fn conversion(&self, name: &str) -> TokenStream {
        let (tracer, name) = (self.tracer, Ident::new(name, proc_macro2::Span::call_site()));
        quote!(#tracer::__private::#name)
    }

    fn of_enum(&self, data: &DataEnum) -> Result<TokenStream> {
        if let Some(variant) = data.variants.iter().find(|variant| !variant.fields.is_empty()) {
            let advice = "`Field` is not derived for an enum with fields; implement it by hand, or record with `%` or `?`";
            return Err(Error::new_spanned(&variant.fields, advice));
        }
        let tracer = self.tracer;
        let variants = Vec::from_iter(data.variants.iter().map(|variant| &variant.ident));
        let labels = Vec::from_iter(variants.iter().map(|variant| variant.unraw().to_string()));
        let numbers =
            Vec::from_iter(variants.iter().map(|it| quote!(Self::#it as ::core::primitive::i64)));
        let field = self.field(
            &[],
            quote!(#tracer::FieldType::labelled(&[#((#labels, #numbers)),*])),
            quote!(match *self { #(Self::#variants => #tracer::Value::Enum(#numbers, #labels),)* }),
        );
        let conversions =
            ["Integer", "Text"].map(|name| self.implement(self.conversion(name), &[], quote!()));
        Ok(quote!(#field #(#conversions)*))
    }

    fn of_newtype(&self, member: &Member, ty: &Type) -> TokenStream {
        let tracer = self.tracer;
        let field = self.field(
            &[parse_quote!(#ty: #tracer::Field)],
            quote!(<#ty as #tracer::Field>::TYPE),
            quote!(#tracer::Field::value(&self.#member)),
        );
        let conversions = CONVERSIONS.map(|name| {
            let conversion = self.conversion(name);
            // Without `for`, a bound that does not hold would be an error.
            let bound = parse_quote!(for<'__ust> #ty: #conversion);
            self.implement(conversion, &[bound], quote!())
        });
        quote!(#field #(#conversions)*)
    }

    fn of_struct(&self, recorded: &[(Member, &Type)]) -> TokenStream {
        let tracer = self.tracer;
        let (members, types): (Vec<Member>, Vec<&Type>) = recorded.iter().cloned().unzip();
        let names = members.iter().map(|member| match member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.to_token_stream().to_string(),
        });
        let mut bounds = Vec::from_iter(types.iter().map(|ty| parse_quote!(#ty: #tracer::Field)));
        bounds.push(parse_quote!(Self: ::core::marker::Sync));
        let field = self.field(
            &bounds,
            quote!(#tracer::FieldType::of_struct(&[#((#names, <#types as #tracer::Field>::TYPE)),*])),
            quote!(#tracer::Value::Struct(#tracer::__private::Borrowed(self))),
        );
        let indices = 0..members.len();
        let member = quote! {
            fn member(&self, index: ::core::primitive::usize) -> #tracer::Value<'_> {
                match index {
                    #(#indices => #tracer::Field::value(&self.#members),)*
                    _ => #tracer::Value::None,
                }
            }
        };
        let members = self.implement(quote!(#tracer::__private::Members), &bounds, member);
        quote!(#field #members)
    }
}
