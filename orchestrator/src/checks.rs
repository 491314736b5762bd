//! Checks of what a user or a guest gives, whose errors name the thing.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

/// Checks without building a value, so that the handler gets the bytes as they came.
pub fn check_json(what: &str, bytes: &[u8]) -> Result<()> {
    let check = || {
        serde_json::from_str::<serde::de::IgnoredAny>(str::from_utf8(bytes)?)?;
        anyhow::Ok(())
    };
    check().map_err(|error| anyhow::anyhow!("{what} is not valid JSON: {error}"))
}

pub fn in_range(what: &str, value: u32, range: RangeInclusive<u32>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    ensure!(
        range.contains(&value),
        "{what} must be from {least} to {most}, not {value}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_depth_and_size_of_number_is_json() {
        let deep = format!("{}1e999{}", "[".repeat(100_000), "]".repeat(100_000));
        check_json("it", deep.as_bytes()).unwrap();
        assert!(check_json("it", b"\"\xff\"").is_err());
    }
}
