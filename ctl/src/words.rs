//! Sizes, times and marker names as users type them.

use std::time::Duration;

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `4096`, `256k`, `4M` or `4MiB`, in powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    ust_abi::host::parse_size(text)
        .ok_or_else(|| "a size is a whole number of bytes, such as 4096, 256k or 4MiB".to_owned())
}

/// `80ns`, `500us`, `1.5ms`, `2s`, `5m` or `1h`.
pub fn time(text: &str) -> Result<Duration, String> {
    let (number, unit) = split_unit(text);
    let unit_ns = match unit {
        "ns" => Some(1.0),
        "us" | "µs" => Some(1e3),
        "ms" => Some(1e6),
        "s" => Some(1e9),
        "m" => Some(60e9),
        "h" => Some(3600e9),
        _ => None,
    };
    let ns = unit_ns.and_then(|unit_ns| Some(number.parse::<f64>().ok()? * unit_ns));
    let time = ns.filter(|&ns| ns < 9e18).map(|ns| Duration::from_nanos(ns.round() as u64));
    time.ok_or_else(|| "a time needs a unit: ns, us, ms, s, m or h, as in 1.5ms".to_owned())
}

/// `channel/event` or `channel:event`, with `*` wildcards.
pub fn marker(text: &str) -> Result<String, String> {
    let pattern = ust_abi::pattern::normalize(text);
    if pattern.contains(['/', '*']) {
        Ok(pattern)
    } else {
        Err(format!("a marker is CHANNEL/EVENT; for a whole channel, write '{text}/*'"))
    }
}

/// One of a list of fields, which may have spaces around its commas.
pub fn field(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|name| !name.is_empty())
        .ok_or("a field's name cannot be empty")
}

/// `10` or `10%`, as 0.1.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let share = number.filter(|it| it.is_finite() && *it >= 0.0).map(|it| it / 100.0);
    share.ok_or("give a percentage that is not negative, such as 10 or 2.5%")
}

pub const TRACE_RULE: &str = "a trace's name has 1 to 255 bytes, and no '/', ':' or '*'";

pub fn trace(text: &str) -> Result<String, String> {
    let is_name = (1..=255).contains(&text.len()) && !text.contains(['/', ':', '*']);
    if is_name { Ok(text.to_owned()) } else { Err(TRACE_RULE.to_owned()) }
}

/// Wrong usage that is found after the command line has been parsed.
#[derive(Debug)]
pub struct Misuse(pub String);

impl std::fmt::Display for Misuse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}
