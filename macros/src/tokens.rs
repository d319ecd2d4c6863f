//! Searches code that has not been parsed.

use proc_macro2::{TokenStream, TokenTree};

/// Looks within brackets too.
pub fn has_word(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => has_word(group.stream(), word),
        _ => false,
    })
}
