//! A function that is not `async`, but returns a future. Its span goes with that future, so it
//! times the work and not only the making of it.
//!
//! A macro sees no types, so this wraps only what is sure to be a future, in places where a future
//! of another type is sure to compile.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, ExprCall, Item, ItemFn, Macro, Path, ReturnType, Stmt, Type, TypeParamBound,
    parse_quote,
};

use crate::tokens::has_word;

/// Puts a future within the span.
type Wrapper<'a> = &'a dyn Fn(TokenStream) -> TokenStream;

/// Wraps each future that the function returns, and says whether there was one.
pub fn instrument_futures(function: &mut ItemFn, within_span: Wrapper<'_>) -> bool {
    let ReturnType::Type(_, output) = &function.sig.output else { return false };
    let opaque = is_impl_future(output);
    let is_boxed = ["BoxFuture", "LocalBoxFuture"].iter().any(|name| is_named(output, name))
        || is_named(output, "Pin")
            && has_word(output.to_token_stream(), "Future")
            && has_word(output.to_token_stream(), "dyn");
    let mut results =
        Results { within_span, is_boxed, may_return_early: false, has_wrapped: false };
    results.visit_block_mut(&mut function.block);
    results.wrap_tail(&mut function.block);

    // All the results of an `impl Future` have one type, so there must be no other than this one.
    if opaque
        && !results.has_wrapped
        && !results.may_return_early
        && let Some(Stmt::Expr(tail, None)) = function.block.stmts.last_mut()
    {
        results.wrap(tail);
    }
    results.has_wrapped
}

fn ends_with_any(path: &Path, names: &[&str]) -> bool {
    path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

fn is_named(ty: &Type, name: &str) -> bool {
    match ty {
        Type::Group(group) => is_named(&group.elem, name),
        Type::Path(ty) => ends_with_any(&ty.path, &[name]),
        _ => false,
    }
}

/// `impl Future`, with no bound that the wrapped future might lack.
fn is_impl_future(ty: &Type) -> bool {
    let bounds = match ty {
        Type::Group(group) => return is_impl_future(&group.elem),
        Type::ImplTrait(ty) => &ty.bounds,
        _ => return false,
    };
    let mut traits = bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    });
    traits.clone().any(|path| ends_with_any(path, &["Future"]))
        && traits.all(|path| ends_with_any(path, &["Future", "Send", "Sync", "Unpin"]))
}

/// `x`, if the call is `Box::pin(x)`.
pub fn box_pin_argument(call: &mut ExprCall) -> Option<&mut Expr> {
    let Expr::Path(function) = &*call.func else { return None };
    let mut names = function.path.segments.iter().rev().map(|segment| &segment.ident);
    let is_box_pin = names.next()? == "pin" && names.next()? == "Box";
    call.args.first_mut().filter(|_| is_box_pin)
}

/// Finds the expressions whose value a function returns.
struct Results<'a> {
    within_span: Wrapper<'a>,
    /// The function returns a boxed `dyn Future`.
    is_boxed: bool,
    may_return_early: bool,
    has_wrapped: bool,
}

impl Results<'_> {
    fn wrap(&mut self, future: &mut Expr) {
        let wrapped = (self.within_span)(future.to_token_stream());
        *future = parse_quote!(#wrapped);
        self.has_wrapped = true;
    }

    fn wrap_tail(&mut self, block: &mut Block) {
        if let Some(Stmt::Expr(tail, None)) = block.stmts.last_mut() {
            self.wrap_result(tail);
        }
    }

    fn wrap_result(&mut self, result: &mut Expr) {
        match result {
            // Its type is unique, so nothing else can depend on what that is.
            Expr::Async(_) => self.wrap(result),
            Expr::Call(call) => {
                if let Some(future) = box_pin_argument(call) {
                    self.wrap_in_box(future);
                }
            }
            Expr::MethodCall(call) if call.method == "boxed" || call.method == "boxed_local" => {
                self.wrap_in_box(&mut call.receiver);
            }
            Expr::If(choice) => {
                self.wrap_tail(&mut choice.then_branch);
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.wrap_result(otherwise);
                }
            }
            Expr::Match(choice) => {
                for arm in &mut choice.arms {
                    self.wrap_result(&mut arm.body);
                }
            }
            Expr::Block(inner) => self.wrap_tail(&mut inner.block),
            Expr::Unsafe(inner) => self.wrap_tail(&mut inner.block),
            Expr::Group(inner) => self.wrap_result(&mut inner.expr),
            Expr::Paren(inner) => self.wrap_result(&mut inner.expr),
            _ => {}
        }
    }

    fn wrap_in_box(&mut self, future: &mut Expr) {
        if self.is_boxed || matches!(future, Expr::Async(_)) {
            self.wrap(future);
        }
    }
}

/// Well-known macros that hold no `return` of their own.
const NEVER_RETURNING_EARLY: [&str; 22] = [
    "assert",
    "assert_eq",
    "assert_ne",
    "debug_assert",
    "eprintln",
    "format",
    "matches",
    "panic",
    "println",
    "todo",
    "unreachable",
    "vec",
    "write",
    "debug",
    "error",
    "info",
    "trace",
    "warn",
    "enabled",
    "record",
    "trace_mark",
    "trace_span",
];

impl VisitMut for Results<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        // A `return` in these is not the function's.
        if matches!(expression, Expr::Async(_) | Expr::Closure(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expression);
        if let Expr::Return(early) = expression {
            self.may_return_early = true;
            if let Some(result) = &mut early.expr {
                self.wrap_result(result);
            }
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        self.may_return_early |= !ends_with_any(&call.path, &NEVER_RETURNING_EARLY)
            || has_word(call.tokens.clone(), "return");
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
