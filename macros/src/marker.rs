//! Parses and checks a marker's arguments.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitStr, Member, Result, Token};
use ust_abi::format::{self, Count, Prefix, Takes};
use ust_abi::limits;

pub struct Name {
    pub channel: String,
    pub event: String,
    /// Gives the site its file and line.
    pub span: Span,
}

pub struct Marker {
    pub name: Name,
    pub format: Option<String>,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub value: Expr,
    pub capture: Capture,
    span: Span,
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

fn word(input: ParseStream, what: &str) -> Result<Ident> {
    let message = format!("expected the name of the {what}, as in `trace_mark!(db, query)`");
    Ident::parse_any(input).map_err(|error| Error::new(error.span(), message))
}

impl Parse for Name {
    fn parse(input: ParseStream) -> Result<Self> {
        let channel = word(input, "channel")?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let event = word(input, "event")?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        Ok(Self {
            channel: channel.unraw().to_string(),
            event: event.unraw().to_string(),
            span: event.span(),
        })
    }
}

impl Parse for Marker {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = input.parse()?;
        if !input.peek(LitStr) {
            return Ok(Self { name, format: None, fields: named_fields(input)? });
        }
        let format: LitStr = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let values = Punctuated::<Expr, Token![,]>::parse_terminated(input)?;
        let fields = checked(format_fields(&format, values.into_iter())?)?;
        Ok(Self { name, format: Some(format.value()), fields })
    }
}

pub fn named_fields(input: ParseStream) -> Result<Vec<Field>> {
    checked(Punctuated::<Field, Token![,]>::parse_terminated(input)?.into_iter().collect())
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
        let mut name = None;
        if input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
            name = Some(Ident::parse_any(input)?);
            input.parse::<Token![=]>()?;
        }
        let capture =
            match (input.parse::<Option<Token![%]>>()?, input.parse::<Option<Token![?]>>()?) {
                (Some(_), _) => Capture::Display,
                (_, Some(_)) => Capture::Debug,
                _ => Capture::Typed,
            };
        let value: Expr = input.parse()?;
        let unnamed = || Error::new_spanned(&value, "this field needs a name: write `name = ...`");
        let name = name.or_else(|| own_name(&value)).ok_or_else(unnamed)?;
        Ok(Self { name: name.unraw().to_string(), value, capture, span: name.span() })
    }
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

fn format_fields(format: &LitStr, mut values: impl Iterator<Item = Expr>) -> Result<Vec<Field>> {
    let (text, refuse) = (format.value(), |message: String| Error::new(format.span(), message));
    if text.contains('\0') {
        return Err(refuse("a format cannot hold a NUL".to_owned()));
    }
    let pieces = format::parse(&text).map_err(|error| refuse(error.to_string()))?;
    let mut fields = Vec::new();
    for (name, conversion) in format::fields(&pieces) {
        let text = conversion.text;
        if [conversion.width, conversion.precision].contains(&Count::Argument) {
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
        None => Ok(fields),
    }
}
