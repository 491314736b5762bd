//! Suggestions for misspelt names.

/// Bounds the work: an edit distance compares each character of one name with each of the other.
const MAX_COMPARISONS: usize = 200_000;

/// Words to append to a message: the name in `known` that is nearest to `name`, if one is near.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let known_bytes: usize = known.iter().map(|known| known.len()).sum();
    if name.len().max(1).saturating_mul(known_bytes) > MAX_COMPARISONS {
        return String::new();
    }
    let name = name.to_lowercase();
    let distances = known
        .into_iter()
        .map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    match distances.min() {
        Some((distance, nearest)) if distance <= name.len().max(nearest.len()) / 2 => {
            format!("; did you mean {nearest:?}?")
        }
        _ => String::new(),
    }
}
