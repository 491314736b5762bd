//! Help with mistyped keys.

/// An error message for the unknown `key`, which suggests the most similar known key.
pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let key: String = key.chars().take(64).collect();
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let likeness = |known: &&str| strsim::jaro_winkler(&plain(&key), &plain(known));
    let nearest = known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) => format!("unknown key `{key}`; the nearest known one is `{nearest}`"),
        None => format!("unknown key `{key}`"),
    }
}

/// Rewords serde's "unknown field" error to suggest one known field instead of listing them all.
pub fn reword(message: &str) -> String {
    let reworded = || {
        let (before, rest) = message.split_once("unknown field `")?;
        let (key, expected) = rest.rsplit_once("`, expected ")?;
        let (known, after) = expected.rsplit_once('`')?;
        let known = known.split('`').skip(1).step_by(2);
        Some(format!("{before}{}{after}", unknown_key(key, known)))
    };
    reworded().unwrap_or_else(|| message.to_owned())
}
