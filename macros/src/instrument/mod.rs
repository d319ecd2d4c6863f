//! `#[instrument]`: a span for each call.
//!
//! The function's own block is kept, braces and all, since their edition decides when its
//! temporaries are dropped.

mod arguments;
mod parameters;
mod results;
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

    let [span, handle] = ["__ust_span", "__ust_own"].map(|it| Ident::new(it, Span::mixed_site()));
    let (call, has_results) =
        (arguments.trace_span(&function.sig.ident), arguments.results.are_wanted());
    let handles = arguments.handle.iter().chain(has_results.then_some(&handle));
    let begin = quote!(let #span = #call; #(let #handles = #span.handle();)*);
    let within_span = |future: TokenStream| {
        if !has_results {
            return quote!(#span.instrument(#future));
        }
        let local = Ident::new("__ust_future", Span::mixed_site());
        let result = arguments.recording_result(&handle, quote!(#local.await));
        quote!(#span.instrument({ let #local = #future; async move #result }))
    };
    if function.sig.asyncness.is_some() {
        instrument_async(&mut function, &arguments, &begin, within_span);
    } else if let Some(future) = async_trait_future(&mut function, &arguments) {
        // As in an `async fn`, the span begins when the future is first polled.
        let instrumented = within_span(quote!(#future));
        *future = parse_quote!(async move { #begin #instrumented.await });
    } else {
        let returns_future = returned::instrument_futures(&mut function, &within_span);
        if has_results && !returns_future {
            let (declaration, body) = (pin_output_type(&mut function), &function.block);
            // Passed as `FnOnce`, the closure may return what it borrows.
            let call = Ident::new("__ust_call", Span::mixed_site());
            let result = arguments.recording_result(&handle, quote!(#call(|| #body)));
            *function.block = parse_quote!({
                #[inline(always)]
                fn #call<T>(body: impl ::core::ops::FnOnce() -> T) -> T {
                    body()
                }
                #declaration
                #result
            });
        }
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

/// Readies the body to move into an async block or a closure. Gives the statements that must precede it.
fn pin_output_type(function: &mut ItemFn) -> TokenStream {
    // Those infer their output from their first `return`, and `?` and coercions need to know it.
    // This `return` never runs. It stands in the function and again in the body, and so gives the
    // body the function's type, even one that cannot be written, such as `impl Trait`.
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
    quote!(#declaration #never_return)
}

/// Moves the body into an async block, which the span encloses.
fn instrument_async(
    function: &mut ItemFn,
    arguments: &Arguments,
    begin: &TokenStream,
    within_span: impl Fn(TokenStream) -> TokenStream,
) {
    let declaration = pin_output_type(function);
    let parameters::Moves { outside, inside } =
        parameters::move_into_block(&mut function.sig, |name| arguments.mentions(name));
    let body = &function.block;
    let instrumented = within_span(quote!(async move { #inside #body }));
    *function.block = parse_quote!({
        #outside
        #declaration
        #begin
        #instrumented.await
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
