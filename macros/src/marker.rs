//! Parses a marker's arguments: its name, and then named fields or a printf format.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitInt, LitStr, Result, Token};
use ust_abi::{format, traceparent};

use crate::fields::{self, Field};
use crate::warning;

pub struct Name {
    pub channel: String,
    pub event: String,
    /// Gives the site its file and line.
    pub span: Span,
}

pub struct Marker {
    pub name: Name,
    /// These two are as in `ust_abi::catalog::Site`.
    pub level: u8,
    pub is_state: bool,
    pub format: Option<String>,
    pub fields: Vec<Field>,
    /// A statement from [`warning::at`].
    pub warning: Option<TokenStream>,
}

/// One word of the name, and the comma after it.
fn word(input: ParseStream, what: &str) -> Result<Ident> {
    fields::refuse_tracing_option(input)?;
    let message = format!("expected the name of the {what}, as in `trace_mark!(db, query)`");
    let word = Ident::parse_any(input).map_err(|error| Error::new(error.span(), &message))?;
    if !input.is_empty() {
        input.parse::<Token![,]>().map_err(|_| Error::new(word.span(), &message))?;
    }
    Ok(word)
}

impl Parse for Name {
    fn parse(input: ParseStream) -> Result<Self> {
        let (channel, event) = (word(input, "channel")?, word(input, "event")?);
        Ok(Self {
            channel: channel.unraw().to_string(),
            event: event.unraw().to_string(),
            span: event.span(),
        })
    }
}

impl Marker {
    pub fn named(name: Name) -> Self {
        Self { name, level: 0, is_state: false, format: None, fields: Vec::new(), warning: None }
    }

    /// What `#[instrument]` passes to `trace_span!`: `@ "channel" "event" level fields...`.
    pub fn from_attribute(input: ParseStream) -> Result<Self> {
        input.parse::<Token![@]>()?;
        let (channel, event): (LitStr, LitStr) = (input.parse()?, input.parse()?);
        let name = Name { channel: channel.value(), event: event.value(), span: event.span() };
        let level = input.parse::<LitInt>()?.base10_parse()?;
        Ok(Self { level, fields: fields::named(input)?, ..Self::named(name) })
    }

    /// What `record!` passes: `@ late (span) fields...`. Its events take the span's name.
    pub fn of_late_fields(input: ParseStream) -> Result<(Expr, Self)> {
        input.parse::<Token![@]>()?;
        input.parse::<Ident>()?;
        let within;
        syn::parenthesized!(within in input);
        let name =
            Name { channel: "ust".to_owned(), event: "record".to_owned(), span: input.span() };
        let (span, fields) = (within.parse()?, fields::named(input)?);
        if let Some(field) = fields.iter().find(|field| field.name == traceparent::FIELD) {
            let advice =
                "a span's request is settled when it begins; give `traceparent` to `trace_span!`";
            return Err(Error::new(field.span, advice));
        }
        Ok((span, Self { fields, ..Self::named(name) }))
    }
}

impl Parse for Marker {
    fn parse(input: ParseStream) -> Result<Self> {
        let marker = Self::named(input.parse()?);
        if !input.peek(LitStr) || input.peek2(Token![=]) {
            return Ok(Self { fields: fields::named(input)?, ..marker });
        }
        // A string that comes first is a printf format if it can be one, and otherwise a message.
        let rest: TokenStream = input.fork().parse()?;
        let text: LitStr = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let placeholder = first_placeholder(&text.value());
        let values = Punctuated::<Expr, Token![,]>::parse_terminated(input);
        match values.and_then(|values| fields::of_printf(&text, values.into_iter())) {
            Ok(fields) => {
                let warning = placeholder.map(|placeholder| warn_of(&placeholder, &text));
                Ok(Self { format: Some(text.value()), fields, warning, ..marker })
            }
            Err(_) if placeholder.is_some() => {
                Ok(Self { fields: fields::named.parse2(rest)?, ..marker })
            }
            Err(_) if format::parse(&text.value()).is_ok_and(|p| format::fields(&p).is_empty()) => {
                let advice = "this text has no `%d` or `{}` for what follows it; write fields \
                    before a message, as in `trace_mark!(db, query, rows = 1, \"done\")`";
                Err(Error::new(text.span(), advice))
            }
            Err(error) => Err(error),
        }
    }
}

/// The first `{}`, `{0}`, `{user}` or `{user:?}` that `format!` would fill in.
fn first_placeholder(text: &str) -> Option<String> {
    let is_argument = |text: &str| text.chars().all(|c| c.is_alphanumeric() || c == '_');
    text.replace("{{", "").split('{').skip(1).find_map(|after_brace| {
        let (inside, _) = after_brace.split_once('}')?;
        let (argument, options) = inside.split_once(':').unwrap_or((inside, ""));
        // `{state: %d}` is printf's, between braces.
        (is_argument(argument) && !options.contains('%')).then(|| format!("{{{inside}}}"))
    })
}

/// A macro cannot tell whether `{user}` names a variable, and a format such as `"state {idle}"`
/// must compile. So the text stays a printf format.
fn warn_of(placeholder: &str, text: &LitStr) -> TokenStream {
    let message = format!(
        "this is a printf format, so `{placeholder}` is shown as it stands. To record a value, \
        write a field, such as `user = %user` or `message = %format_args!(\"{{user}}\")`. To keep \
        the braces, pass them to a `%s`"
    );
    warning::at(text.span(), &message)
}
