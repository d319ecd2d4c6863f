//! `#[instrument]`: a span for each call.
//!
//! The function's own block is kept, braces and all, since their edition decides when its
//! temporaries are dropped.

mod arguments;
mod parameters;
mod returned;

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, ItemFn, Result, ReturnType, Stmt, TraitItemFn, parse_quote};

use self::arguments::Arguments;
use crate::tokens::has_word;
use crate::warning;

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let arguments: Arguments = syn::parse2(arguments)?;
    let mut function = parse_function(item)?;
    arguments.check_skipped(&function.sig)?;
    if let Some(keyword) = function.sig.constness {
        let message = "a `const fn` cannot record, so this one has no span; instrument its callers";
        prepend(&mut function.block, warning::at(keyword.span, message));
        return Ok(quote!(#function));
    }

    let span = Ident::new("__ust_span", Span::mixed_site());
    let (call, warning) = (arguments.trace_span(&function.sig.ident), arguments.warning());
    let begin = quote!(#warning let #span = #call;);
    if function.sig.asyncness.is_some() {
        instrument_async(&mut function, &arguments, &span, &begin);
    } else if let Some(future) = async_trait_future(&mut function, &arguments) {
        // As in an `async fn`, the span begins when the future is first polled.
        *future = parse_quote!(async move { #begin #span.instrument(#future).await });
    } else {
        returned::instrument_futures(&mut function, &span);
        prepend(&mut function.block, begin);
    }
    Ok(quote!(#function))
}

fn parse_function(item: TokenStream) -> Result<ItemFn> {
    syn::parse2(item.clone()).map_err(|error| match syn::parse2::<TraitItemFn>(item) {
        Ok(method) => Error::new(
            method.sig.ident.span(),
            "this method has no body to time; put `#[instrument]` on its implementations",
        ),
        Err(_) => Error::new(error.span(), format!("`#[instrument]` takes a function: {error}")),
    })
}

fn prepend(block: &mut syn::Block, statements: TokenStream) {
    block.stmts.insert(0, Stmt::Expr(Expr::Verbatim(statements), None));
}

/// Moves the body into an async block, which the span encloses.
fn instrument_async(
    function: &mut ItemFn,
    arguments: &Arguments,
    span: &Ident,
    begin: &TokenStream,
) {
    // An async block infers its output from its first `return`, and `?` and coercions need to know
    // it. This `return` never runs. It stands in the function and again in the block, and so gives
    // the block the function's type, even one that cannot be written, such as `impl Trait`.
    let output = Ident::new("__ust_output", Span::mixed_site());
    let mut never_return = quote! {
        if let ::core::option::Option::Some(#output) = #output {
            return #output();
        }
    };
    let mut declaration = quote!(let #output = ::core::option::Option::None::<fn() -> _>;);
    if matches!(&function.sig.output, ReturnType::Type(_, ty) if quote!(#ty).to_string() == "!") {
        // There is nothing to infer, and the compiler would call the `return` unreachable.
        (declaration, never_return) = (quote!(), quote!(();));
    }
    // As a statement of the body, it also keeps the body's braces from being called unnecessary.
    prepend(&mut function.block, never_return.clone());

    let parameters::Moves { outside, inside } =
        parameters::move_into_block(&mut function.sig, |name| arguments.mentions(name));
    let body = &function.block;
    *function.block = parse_quote!({
        #outside
        #declaration
        #never_return
        #begin
        #span.instrument(async move { #inside #body }).await
    });
}

/// `#[async_trait]` expands first, and leaves a method whose body is `Box::pin(async move {..})`.
/// This gives that async block, unless it leaves out an argument that a field uses.
fn async_trait_future<'a>(function: &'a mut ItemFn, arguments: &Arguments) -> Option<&'a mut Expr> {
    let mut lifetimes = function.sig.generics.lifetimes();
    if !lifetimes.any(|parameter| parameter.lifetime.ident == "async_trait") {
        return None;
    }
    let [Stmt::Expr(Expr::Call(call), None)] = &mut function.block.stmts[..] else { return None };
    let future =
        returned::box_pin_argument(call).filter(|future| matches!(future, Expr::Async(_)))?;
    let names = parameters::names(&function.sig);
    let is_captured = |name: &Ident| has_word(quote!(#future), &name.to_string());
    names.iter().filter(|name| arguments.mentions(name)).all(is_captured).then_some(future)
}
