//! A mistake in a marker is a compile error that points at it.

#[test]
fn mistakes_are_pointed_at() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}
