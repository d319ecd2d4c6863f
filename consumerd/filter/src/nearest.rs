//! Guesses what a misspelt name meant.

/// `; did you mean "..."?`, or nothing if no name is anything like it.
pub fn hint<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    if typed.contains(',') {
        return "; a comma separates nothing here, so give the option once for each".to_owned();
    }
    let rank = |name: &'a str| {
        let distance = strsim::osa_distance(typed, name);
        let is_part = name.split(['.', '/']).any(|part| part == typed);
        let is_alike = is_part || 2 * distance <= typed.len().max(name.len());
        is_alike.then_some((!is_part, distance, name))
    };
    let nearest = names.into_iter().filter_map(rank).min();
    nearest.map_or(String::new(), |(.., name)| format!("; did you mean {name:?}?"))
}
