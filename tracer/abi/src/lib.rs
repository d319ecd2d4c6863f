//! Every byte that a traced program shares with the tools, and the protocols over those bytes.

pub mod format;
pub mod pattern;
