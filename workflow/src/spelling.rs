//! Suggestions for misspelt names.

use crate::MAX_NAME_CHARS;

/// Words to append to a message: the name in `known` that is nearest to `name`, if one is near.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    // Measuring takes the product of both lengths.
    let is_short = |name: &str| name.len() <= 2 * MAX_NAME_CHARS;
    if !is_short(name) {
        return String::new();
    }
    let name = name.to_lowercase();
    let distances = known
        .into_iter()
        .filter(|known| is_short(known))
        .map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    match distances.min() {
        Some((distance, nearest)) if distance <= name.len().max(nearest.len()) / 2 => {
            format!("; did you mean {nearest:?}?")
        }
        _ => String::new(),
    }
}
