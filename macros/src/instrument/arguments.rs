//! What stands between the attribute's parentheses: perhaps `channel, event`, and then options.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, LitStr, Path, Result, Signature, Token, parenthesized};
use ust_abi::catalog::LEVELS;

use super::parameters;
use super::results::{Results, parse_sigil};
use crate::{fields, locate};

/// `tracing`'s options that are one word.
const FLAGS: [&str; 3] = ["skip_all", "err", "ret"];

#[derive(Default)]
pub struct Arguments {
    channel: Option<LitStr>,
    event: Option<LitStr>,
    /// As in `ust_abi::catalog::Site`.
    level: u8,
    /// `trace_span!` parses them.
    fields: TokenStream,
    /// The keyword of `skip(..)`, and its list.
    skipped: Option<(Span, Vec<Ident>)>,
    tracer: Option<Path>,
    pub results: Results,
    /// What the body calls the span's handle.
    pub handle: Option<Ident>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut arguments = Self::default();
        let ahead = input.fork();
        let is_flag = |word: &LitStr| FLAGS.contains(&word.value().as_str());
        if let (Some(first), Some(second)) = (bare_word(&ahead), bare_word(&ahead))
            && !(is_flag(&first) && is_flag(&second))
        {
            arguments.channel = bare_word(input);
            arguments.event = bare_word(input);
        }
        let mut seen = Vec::new();
        while !input.is_empty() {
            let option = Ident::parse_any(input).map_err(|error| unknown_option(error.span()))?;
            if seen.contains(&option) {
                return Err(Error::new(option.span(), format!("`{option}` is given twice")));
            }
            arguments.parse_option(&option, input)?;
            seen.push(option);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }
}

/// Reads a word that a comma or the end follows.
fn bare_word(input: ParseStream) -> Option<LitStr> {
    let word = Ident::parse_any(input).ok()?;
    let stands_alone = input.is_empty() || input.parse::<Token![,]>().is_ok();
    stands_alone.then(|| LitStr::new(&word.unraw().to_string(), word.span()))
}

fn unknown_option(span: Span) -> Error {
    let message = "expected `channel, event` first, or one of `fields(..)`, `name = \"..\"`, \
        `target = \"..\"`, `level = \"..\"`, `err`, `ret`, `handle = name`, `skip(..)`, `skip_all` and \
        `crate = path`";
    Error::new(span, message)
}

impl Arguments {
    fn parse_option(&mut self, option: &Ident, input: ParseStream) -> Result<()> {
        let refuse = |message: &str| Err(Error::new(option.span(), message));
        let list;
        match option.to_string().as_str() {
            "fields" => {
                parenthesized!(list in input);
                self.fields = list.parse()?;
            }
            "skip" => {
                parenthesized!(list in input);
                let names =
                    Punctuated::<_, Token![,]>::parse_terminated_with(&list, Ident::parse_any);
                self.skipped = Some((option.span(), names?.into_iter().collect()));
            }
            // No argument is recorded unless `fields` names it.
            "skip_all" => {}
            "name" if self.event.is_none() => self.event = Some(name_part(input)?),
            "target" if self.channel.is_none() => self.channel = Some(name_part(input)?),
            "name" | "target" => return refuse("`channel, event` has named this span already"),
            "level" => self.level = level(input)?,
            "crate" => {
                input.parse::<Token![=]>()?;
                self.tracer = Some(locate::parse_path(input)?);
            }
            "parent" | "follows_from" => return refuse(fields::PARENT_ADVICE),
            "err" => self.results.err = parse_sigil(input, quote!(%))?,
            "ret" => self.results.ret = parse_sigil(input, quote!(?))?,
            "handle" => {
                input.parse::<Token![=]>()?;
                self.handle = Some(input.parse()?);
            }
            _ => return Err(unknown_option(option.span())),
        }
        Ok(())
    }

    /// Whether a field may use this variable. A message may name it within its quotes.
    pub fn mentions(&self, variable: &Ident) -> bool {
        let (text, name) = (self.fields.to_string(), variable.unraw().to_string());
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
    }

    /// Whoever writes `skip(a)` expects the other arguments to be recorded, as `tracing` would.
    pub fn check_skipped(&self, signature: &Signature) -> Result<()> {
        let Some((keyword, skipped)) = &self.skipped else { return Ok(()) };
        let unrecorded: Vec<_> = parameters::names(signature)
            .into_iter()
            .filter(|name| !skipped.contains(name) && !self.mentions(name))
            // `#[async_trait]` puts these in the place of patterns.
            .filter(|name| !name.to_string().starts_with("__arg"))
            .map(|name| format!("?{name}"))
            .collect();
        if unrecorded.is_empty() {
            return Ok(());
        }
        let message = format!(
            "a span records only the arguments that its fields name: write `fields({})` to record \
            the others (without `?` for a number or a string), or `skip_all` to record none",
            unrecorded.join(", ")
        );
        Err(Error::new(*keyword, message))
    }

    /// An expression that gives on the value of `result`, having recorded what `err` and `ret` ask for.
    pub fn recording_result(&self, handle: &Ident, result: TokenStream) -> TokenStream {
        // A crate that re-exports the attribute need not re-export `record!`.
        let trace_span = locate::tracer_macro(self.tracer.as_ref(), "trace_span");
        self.results.recording(result, |fields| quote!(#trace_span!(@late (#handle) #fields)))
    }

    /// The expression that begins the span. `Marker::from_attribute` parses its arguments.
    pub fn trace_span(&self, function: &Ident) -> TokenStream {
        let channel = self.channel.clone().unwrap_or_else(|| {
            let name = std::env::var("CARGO_CRATE_NAME").unwrap_or_else(|_| "crate".to_owned());
            LitStr::new(&name, function.span())
        });
        let own_name = || LitStr::new(&function.unraw().to_string(), function.span());
        let event = self.event.clone().unwrap_or_else(own_name);
        let (level, fields) = (Literal::u8_unsuffixed(self.level), &self.fields);
        let trace_span = locate::tracer_macro(self.tracer.as_ref(), "trace_span");
        quote!(#trace_span!(@ #channel #event #level #fields))
    }
}

/// Reads `= "text"`. What a marker's name cannot hold is replaced, as in the `tracing` layer.
fn name_part(input: ParseStream) -> Result<LitStr> {
    input.parse::<Token![=]>()?;
    let text = input.parse::<LitStr>().ok().filter(|text| !text.value().is_empty());
    let text = text.ok_or_else(|| input.error("expected a name in quotes, such as \"query\""))?;
    let is_reserved = |c: char| matches!(c, '/' | ':' | '*' | '\0') || c.is_whitespace();
    Ok(LitStr::new(&text.value().replace("::", ".").replace(is_reserved, "_"), text.span()))
}

/// Reads `= "debug"` or `= Level::DEBUG`.
fn level(input: ParseStream) -> Result<u8> {
    input.parse::<Token![=]>()?;
    let value: Expr = input.parse()?;
    let text = value.to_token_stream().to_string().to_ascii_lowercase();
    let word = text.rsplit(':').next().unwrap_or_default().trim_matches([' ', '"']);
    let message = "expected \"error\", \"warn\", \"info\", \"debug\" or \"trace\"";
    let place = LEVELS.iter().position(|&level| level == word);
    place.map(|place| place as u8 + 1).ok_or_else(|| Error::new_spanned(value, message))
}
