//! `err` and `ret`: a function's result, as late fields of its span.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Error, Meta, Result, Token, parenthesized, token};

/// Each holds the sigil that formats the value, if the option was given.
#[derive(Default)]
pub struct Results {
    pub err: Option<TokenStream>,
    pub ret: Option<TokenStream>,
}

/// Reads what may follow `err` or `ret`, such as `(Debug)`. `tracing`'s `level = ..` is let be, since
/// the result is no event of its own.
pub fn parse_sigil(input: ParseStream, mut sigil: TokenStream) -> Result<Option<TokenStream>> {
    if input.peek(token::Paren) {
        let list;
        parenthesized!(list in input);
        for option in Punctuated::<Meta, Token![,]>::parse_terminated(&list)? {
            match option.path() {
                path if path.is_ident("Debug") => sigil = quote!(?),
                path if path.is_ident("Display") => sigil = quote!(%),
                path if path.is_ident("level") => {}
                path => return Err(Error::new_spanned(path, "expected `Debug` or `Display`")),
            }
        }
    }
    Ok(Some(sigil))
}

impl Results {
    pub fn are_wanted(&self) -> bool {
        self.err.is_some() || self.ret.is_some()
    }

    /// An expression that records the value of `result`, and gives it on. `record` makes the call
    /// that adds some fields to the span.
    pub fn recording(
        &self,
        result: TokenStream,
        record: impl Fn(TokenStream) -> TokenStream,
    ) -> TokenStream {
        let [whole, part] =
            ["__ust_result", "__ust_part"].map(|it| Ident::new(it, Span::mixed_site()));
        let ret =
            |value: &Ident| self.ret.as_ref().map(|sigil| record(quote!("return" = #sigil #value)));
        let recording = match &self.err {
            None => ret(&whole),
            Some(sigil) => {
                let (ok, err) = (ret(&part), record(quote!(error = #sigil #part)));
                Some(quote! {
                    match &#whole {
                        ::core::result::Result::Ok(#part) => { let _ = #part; #ok }
                        ::core::result::Result::Err(#part) => #err,
                    }
                })
            }
        };
        quote!({
            let #whole = #result;
            #recording;
            #whole
        })
    }
}
