//! An `async fn`'s parameters, when its body moves into an async block.
//!
//! Left alone, the block would take only what the body uses, and drop that in an order of its own.
//! So it begins by binding every parameter again, in turn. They are then dropped as the function
//! would have dropped them: after the body's variables, the last one first.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Pat, PatIdent, Signature, parse_quote};

/// The statements that hand the parameters over.
#[derive(Default)]
pub struct Moves {
    /// For the start of the function.
    pub outside: TokenStream,
    /// For the start of the block.
    pub inside: TokenStream,
}

/// `is_in_field` says whether the span's fields, which are outside the block, use a variable.
pub fn move_into_block(signature: &mut Signature, is_in_field: impl Fn(&Ident) -> bool) -> Moves {
    let mut moves = Moves::default();
    for (at, parameter) in signature.inputs.iter_mut().enumerate() {
        let parameter = match parameter {
            FnArg::Typed(parameter) => parameter,
            FnArg::Receiver(receiver) => {
                // `self` cannot be bound again. Captured whole, it outlasts those that are.
                let (cfg, this) = (conditions(&receiver.attrs), receiver.self_token);
                moves.inside.extend(quote!(#cfg let _ = &#this;));
                continue;
            }
        };
        let cfg = conditions(&parameter.attrs);
        let found = Bindings::of(&parameter.pat);
        let is_plain =
            matches!(&*parameter.pat, Pat::Ident(PatIdent { by_ref: None, subpat: None, .. }));
        if is_plain || found.has_macro || found.variables.iter().any(|it| is_in_field(&it.ident)) {
            for variable in &found.variables {
                moves.bind_again(&cfg, variable);
            }
        } else {
            // What the pattern leaves unbound must move too, so it is matched in the block.
            let whole = Ident::new(&format!("__ust_argument{at}"), Span::mixed_site());
            let pattern = std::mem::replace(&mut *parameter.pat, parse_quote!(#whole));
            let attributes = std::mem::replace(&mut parameter.attrs, parse_attributes(&cfg));
            moves.inside.extend(quote! {
                #cfg let mut #whole = #whole;
                #(#attributes)* let #pattern = #whole;
            });
        }
    }
    moves
}

impl Moves {
    /// The borrows keep the compiler from calling either variable, or its `mut`, unused.
    fn bind_again(&mut self, cfg: &TokenStream, variable: &PatIdent) {
        let name = &variable.ident;
        // In `ref mut name`, the variable itself is not mutable.
        let mutability = variable.mutability.filter(|_| variable.by_ref.is_none());
        let borrow = quote!(#cfg let _ = &#mutability #name;);
        self.inside.extend(quote!(#cfg let #mutability #name = #name; #borrow));
        self.outside.extend(borrow);
    }
}

/// A parameter's `#[cfg]` attributes, which the statements about it need too.
fn conditions(attributes: &[Attribute]) -> TokenStream {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#conditions)*)
}

fn parse_attributes(tokens: &TokenStream) -> Vec<Attribute> {
    parse_quote!(#tokens)
}

/// The variables that the parameters bind, `self` among them.
pub fn names(signature: &Signature) -> Vec<Ident> {
    let of_parameter = |parameter: &FnArg| match parameter {
        FnArg::Receiver(receiver) => vec![receiver.self_token.into()],
        FnArg::Typed(typed) => {
            Bindings::of(&typed.pat).variables.into_iter().map(|it| it.ident).collect()
        }
    };
    signature.inputs.iter().flat_map(of_parameter).collect()
}

#[derive(Default)]
struct Bindings {
    variables: Vec<PatIdent>,
    /// A macro in the pattern may bind more.
    has_macro: bool,
}

impl Bindings {
    fn of(pattern: &Pat) -> Self {
        let mut found = Self::default();
        found.visit_pat_mut(&mut pattern.clone());
        found
    }
}

impl VisitMut for Bindings {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        match pattern {
            Pat::Ident(variable) => self.variables.push(variable.clone()),
            Pat::Macro(_) => self.has_macro = true,
            _ => {}
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}
