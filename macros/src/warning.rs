//! Warnings, for code that must compile but does not do what its author probably meant.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

/// A statement that makes the compiler show `message` at `span`.
///
/// A macro has no stable way to warn, so this uses a deprecated item. It sets the lints' levels
/// itself, so that a crate with `deny(warnings)` still builds.
pub fn at(span: Span, message: &str) -> TokenStream {
    let used = Ident::new("ust_warning", span);
    quote! {
        #[warn(warnings, deprecated)]
        const _: () = {
            #[deprecated(note = #message)]
            const fn ust_warning() {}
            #used()
        };
    }
}
