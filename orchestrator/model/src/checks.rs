//! Checks of input from users and guests. Each error names the value that is wrong.

use std::ops::RangeInclusive;

use crate::error::Rejected;
use crate::{Error, ErrorKind, require};

/// Lambda's limit on a chain of functions that call each other.
const MAX_DEPTH: u32 = 16;

/// Checks the syntax without building a value, so that the handler gets the original bytes.
pub fn check_json(what: &str, bytes: &[u8]) -> Result<(), Rejected> {
    let invalid =
        |why: &dyn std::fmt::Display| Rejected(format!("{what} is not valid JSON: {why}"));
    let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
    let parsed = serde_json::from_str::<serde::de::IgnoredAny>(text);
    parsed.map(drop).map_err(|error| invalid(&error))
}

/// `depth` counts the function calls between this request and the client that began the chain.
pub fn check_depth(depth: u32) -> Result<(), Error> {
    if depth <= MAX_DEPTH {
        return Ok(());
    }
    let message = format!(
        "this would be call {} in a chain of functions that call each other; it may be a loop",
        MAX_DEPTH + 1
    );
    Err(Error::new(ErrorKind::TooDeep, message))
}

pub fn in_range(what: &str, value: u32, range: RangeInclusive<u32>) -> Result<(), Rejected> {
    let (least, most) = (range.start(), range.end());
    require!(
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
