//! Guesses what a misspelt name meant.

/// `; did you mean "..."?`, or nothing if no name is anything like it.
pub fn hint<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = names.into_iter().map(|name| (strsim::osa_distance(typed, name), name)).min();
    let is_alike =
        |&(distance, name): &(usize, &str)| 3 * distance <= 2 * typed.len().max(name.len());
    nearest.filter(is_alike).map_or(String::new(), |(_, name)| format!("; did you mean {name:?}?"))
}
