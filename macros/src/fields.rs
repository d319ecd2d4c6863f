//! Parses and checks a marker's fields.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitStr, Member, Result, Token, parse_quote_spanned};
use ust_abi::format::{self, Prefix, Takes};
use ust_abi::limits;

pub struct Field {
    pub name: String,
    pub value: Expr,
    pub capture: Capture,
    pub span: Span,
}

/// How a value becomes a field.
#[derive(Clone, Copy)]
pub enum Capture {
    Typed,
    Display,
    Debug,
    /// As `Typed`, if it suits a conversion.
    Converted(Takes),
    Prefixed(Prefix),
}

/// Fields such as `name = value`, and after them perhaps a message, as `format!` takes it.
pub fn named(input: ParseStream) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    while !input.is_empty() {
        if input.peek(LitStr) && !input.peek2(Token![=]) {
            fields.push(message(input)?);
            break;
        }
        fields.push(input.parse()?);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    checked(fields)
}

/// Takes the rest of the input.
fn message(input: ParseStream) -> Result<Field> {
    let (text, arguments): (LitStr, TokenStream) = (input.parse()?, input.parse()?);
    let span = text.span();
    let value = parse_quote_spanned!(span=> ::core::format_args!(#text #arguments));
    Ok(Field { name: "message".to_owned(), value, capture: Capture::Display, span })
}

fn checked(fields: Vec<Field>) -> Result<Vec<Field>> {
    if let Some(extra) = fields.get(limits::FIELDS) {
        return Err(Error::new(
            extra.span,
            format!("a marker has at most {} fields", limits::FIELDS),
        ));
    }
    for (at, field) in fields.iter().enumerate() {
        if fields[..at].iter().any(|earlier| earlier.name == field.name) {
            return Err(Error::new(
                field.span,
                format!("there is already a field `{}`", field.name),
            ));
        }
    }
    Ok(fields)
}

impl Parse for Field {
    fn parse(input: ParseStream) -> Result<Self> {
        refuse_tracing_option(input)?;
        let ahead = input.fork();
        let given = given_name(&ahead);
        if given.is_some() {
            input.advance_to(&ahead);
        }
        let capture =
            match (input.parse::<Option<Token![%]>>()?, input.parse::<Option<Token![?]>>()?) {
                (Some(_), _) => Capture::Display,
                (_, Some(_)) => Capture::Debug,
                _ => Capture::Typed,
            };
        let value: Expr = input.parse()?;
        let implied = || own_name(&value).map(|name| (name.unraw().to_string(), name.span()));
        let unnamed = || Error::new_spanned(&value, "this field needs a name: write `name = ...`");
        let (name, span) = given.or_else(implied).ok_or_else(unnamed)?;
        if name.is_empty() || name.contains('\0') {
            return Err(Error::new(span, "a field's name cannot be empty, or hold a NUL"));
        }
        Ok(Self { name, value, capture, span })
    }
}

/// Reads `rows =`, `http.status =` or `"content-type" =`.
fn given_name(input: ParseStream) -> Option<(String, Span)> {
    let span = input.span();
    let name = if input.peek(LitStr) {
        input.parse::<LitStr>().ok()?.value()
    } else {
        let mut words = vec![Ident::parse_any(input).ok()?.unraw().to_string()];
        while input.parse::<Token![.]>().is_ok() {
            words.push(Ident::parse_any(input).ok()?.unraw().to_string());
        }
        words.join(".")
    };
    let is_assigned = !input.peek(Token![==]) && input.parse::<Token![=]>().is_ok();
    is_assigned.then_some((name, span))
}

pub const PARENT_ADVICE: &str = "a marker takes no parent: it belongs to the span that is open on \
    its thread; to put a future in a span, write `span.instrument(future)`";

/// `tracing`'s macros begin with options such as `target: "db"`.
pub fn refuse_tracing_option(input: ParseStream) -> Result<()> {
    if !input.peek(Ident::peek_any) || !input.peek2(Token![:]) || input.peek2(Token![::]) {
        return Ok(());
    }
    let option = Ident::parse_any(input)?;
    let advice = match option.to_string().as_str() {
        "target" | "name" => "a marker's channel and event take the place of `target:` and \
            `name:`; write them first, as in `trace_mark!(db, query)`"
            .to_owned(),
        "parent" => PARENT_ADVICE.to_owned(),
        _ => format!("a field is written `{option} = value`"),
    };
    Err(Error::new(option.span(), advice))
}

/// `len` for `len`, `self.len` and `&len`.
fn own_name(value: &Expr) -> Option<Ident> {
    match value {
        Expr::Path(path) => path.path.get_ident().cloned(),
        Expr::Field(syn::ExprField { member: Member::Named(name), .. }) => Some(name.clone()),
        Expr::Group(syn::ExprGroup { expr, .. })
        | Expr::Reference(syn::ExprReference { expr, .. }) => own_name(expr),
        _ => None,
    }
}

/// One field for each conversion.
pub fn of_printf(format: &LitStr, mut values: impl Iterator<Item = Expr>) -> Result<Vec<Field>> {
    let (text, refuse) = (format.value(), |message: String| Error::new(format.span(), message));
    if text.contains('\0') {
        return Err(refuse("a format cannot hold a NUL".to_owned()));
    }
    let pieces = format::parse(&text).map_err(|error| refuse(error.to_string()))?;
    let mut fields = Vec::new();
    for (name, conversion) in format::fields(&pieces) {
        let text = conversion.text;
        if conversion.has_star() {
            return Err(refuse(format!(
                "`{text}` is for C; write the number, or pass a slice of the string"
            )));
        }
        if conversion.takes == Takes::Errno {
            return Err(refuse(format!("`{text}` is for C; pass the error's number to `%d`")));
        }
        let value = values.next().ok_or_else(|| refuse(format!("`{text}` has no argument")))?;
        let capture =
            conversion.prefix.map_or(Capture::Converted(conversion.takes), Capture::Prefixed);
        fields.push(Field { name, span: value.span(), value, capture });
    }
    match values.next() {
        Some(extra) => Err(Error::new_spanned(
            extra,
            "the format has no conversion, such as `%d`, for this argument",
        )),
        None => checked(fields),
    }
}
