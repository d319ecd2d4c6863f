//! Filters, from a parsed expression to a verdict on an event.
//!
//! The tools parse text into an [`Expr`], which names fields. Binding it to a site's [`Schema`]
//! checks names and types, and gives a [`Program`]. A program has no jumps, so it runs in bounded
//! time, and it needs no memory but a small stack.

mod bind;
mod expr;
mod run;

pub use self::bind::{BindError, Problem, Program, Schema, Shape};
pub use self::expr::{Binary, Expr, Term, Unary, Variable, WILDCARD};
pub use self::run::{Inputs, run};

/// The most values that an expression may hold at once.
pub const DEPTH: usize = 16;
/// The most terms in an expression.
pub const TERMS: usize = 128;
/// The most bytes of an expression's text.
pub const TEXT_BYTES: usize = 1024;
