//! Guesses what a misspelt name meant.

/// `; did you mean "..."?`, or nothing if there are no names.
pub fn hint<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = names.into_iter().min_by_key(|name| (strsim::osa_distance(typed, name), *name));
    nearest.map_or(String::new(), |name| format!("; did you mean {name:?}?"))
}
