//! Appends numbers and other text to a buffer of output.

#[inline]
pub fn push_integer(out: &mut Vec<u8>, integer: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

pub fn push_display(out: &mut Vec<u8>, value: impl std::fmt::Display) {
    std::io::Write::write_fmt(out, format_args!("{value}")).expect("a vector takes any bytes");
}
