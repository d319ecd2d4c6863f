//! Checks an argument's type where the user wrote it, so that an error points there.

use crate::argument::Argument;
use crate::field::Field;

/// Gives back its own type. When an argument is no [`Field`], the compiler cannot see through
/// this, and so does not repeat the error for the rest of the site.
#[diagnostic::on_unimplemented(
    message = "a marker cannot record `{Self}`",
    label = "write `%` before it to record its `Display`, or `?` for its `Debug`"
)]
pub trait Checked {
    type Same: Field + ?Sized;

    fn same(&self) -> &Self::Same;
}

#[diagnostic::do_not_recommend]
impl<F: Field + ?Sized> Checked for F {
    type Same = F;

    #[inline(always)]
    fn same(&self) -> &F {
        self
    }
}

#[inline(always)]
pub fn typed<F: Checked + ?Sized>(value: &F) -> &F::Same {
    value.same()
}

macro_rules! conversions {
    ($($function:ident: $name:ident, $message:literal;)+) => {$(
        #[diagnostic::on_unimplemented(message = $message, label = "this does not suit its conversion")]
        pub trait $name: Field {}

        #[inline(always)]
        pub fn $function<F: $name + ?Sized>(value: &F) -> &F {
            value
        }
    )+};
}

conversions! {
    integer: Integer, "the format asks for an integer, and this is `{Self}`";
    float: Float, "the format asks for a float, and this is `{Self}`";
    character: Character, "the format asks for a `char`, and this is `{Self}`";
    text: Text, "the format asks for a string, and this is `{Self}`";
    pointer: Pointer, "the format asks for a raw pointer, and this is `{Self}`";
}

/// An integer that a width prefix will store as another type.
#[inline(always)]
pub fn bits<F: Integer + ?Sized>(value: &F) -> u64 {
    Argument::of(value).word()
}
