//! Marker names with `*` wildcards.

/// Whether `text` fits `pattern`, where `*` stands for any bytes. Takes at most the product of the
/// two lengths in steps, and no memory.
pub fn glob(pattern: &[u8], text: &[u8]) -> bool {
    glob_by(pattern.len(), |at| pattern[at], b'*', text)
}

/// How the names of the markers that `--explain` needs begin. They are the tracer's own, so they
/// are not listed, and `*` does not select them.
pub const EXPLAIN_CHANNEL: &str = "ust_explain/";

/// Whether it can be a marker's channel, or its event.
pub fn is_name_part(name: &str) -> bool {
    !name.is_empty() && !name.contains(['/', ':', '*', '\0'])
}

pub fn is_internal(name: &[u8]) -> bool {
    name.starts_with(EXPLAIN_CHANNEL.as_bytes())
}

/// As [`glob`], for switching a marker on or off.
pub fn selects(pattern: &[u8], name: &[u8]) -> bool {
    glob(pattern, name) && (is_internal(pattern) || !is_internal(name))
}

pub(crate) fn glob_by(len: usize, pattern: impl Fn(usize) -> u8, star: u8, text: &[u8]) -> bool {
    let (mut p, mut t) = (0, 0);
    // Where to try again if the last `*` has to take one more byte.
    let mut retry = None;
    while t < text.len() {
        match (p < len).then(|| pattern(p)) {
            Some(byte) if byte == star => {
                p += 1;
                retry = Some((p, t + 1));
            }
            Some(byte) if byte == text[t] => (p, t) = (p + 1, t + 1),
            _ => {
                let Some(again) = retry else { return false };
                (p, t) = again;
                retry = Some((p, t + 1));
            }
        }
    }
    (p..len).all(|at| pattern(at) == star)
}

/// What `--redact` leaves of a value.
pub const REDACTED: &str = "[redacted]";

/// Whether one of the patterns of `--redact` names a field. Case does not matter, and a pattern may
/// name any run of the dotted parts: `token` names `auth.Token`, and `auth` names it too.
pub fn redacts(patterns: &[String], field: &str) -> bool {
    let dotted = |text: &str| format!(".{}.", text.to_lowercase());
    let fits = |pattern: &String| {
        glob(format!("*{}*", dotted(pattern)).as_bytes(), dotted(field).as_bytes())
    };
    patterns.iter().any(fits)
}

/// Whether a text holds the value of a redacted field of its event, as a message may. It is then
/// redacted too. A value of under 4 bytes would be found in too many texts.
pub fn repeats(secret: &[u8], text: &[u8]) -> bool {
    secret.len() >= 4 && text.windows(secret.len()).any(|part| part == secret)
}

/// What a user typed for a marker, as `channel/event`. The separator may be typed as `:`.
pub fn normalize(marker: &str) -> String {
    let marker = marker.replace("::", ".");
    if marker.contains('/') { marker } else { marker.replacen(':', "/", 1) }
}

/// The patterns of a list in which commas or spaces separate them, each [normalized](normalize).
pub fn list(text: &str) -> impl Iterator<Item = String> {
    text.split([',', ' ', '\t', '\n']).filter(|word| !word.is_empty()).map(normalize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_take_any_bytes_and_nothing_else_does() {
        let fits = |pattern: &str, text: &str| glob(pattern.as_bytes(), text.as_bytes());
        assert!(fits("*", "") && fits("db/*", "db/query") && fits("*a*b", "aabab"));
        assert!(!fits("db/q", "db/query") && !fits("*a*b", "aaba") && !fits("", "a"));
    }

    #[test]
    fn an_internal_marker_is_selected_only_by_its_channel() {
        let name = b"ust_explain/wake";
        assert!(selects(b"ust_explain/*", name) && selects(b"*", b"db/query"));
        assert!(!selects(b"*", name) && !selects(b"ust*", name) && !selects(b"*/wake", name));
    }

    #[test]
    fn a_redacted_name_is_whole_parts_in_any_case() {
        let names = |pattern: &str, field| redacts(&[pattern.to_owned()], field);
        assert!(names("token", "auth.Token") && names("AUTH", "auth.token") && names("a.b", "a.b"));
        assert!(names("*token*", "api_tokens") && !names("token", "api_token"));
    }

    #[test]
    fn a_colon_separates_as_a_slash_does() {
        assert_eq!(normalize("db:query"), "db/query");
        assert_eq!(normalize("hyper::proto:*"), "hyper.proto/*");
    }
}
