//! How long work shows its progress.

use indicatif::ProgressStyle;

pub fn bar_style() -> ProgressStyle {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
    style.expect("the template is valid")
}
