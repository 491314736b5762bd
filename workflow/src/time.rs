//! Timestamps as the language writes them.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

/// Parses RFC 3339 with an upper-case `T`, and `Z` or an offset. jiff alone would accept more
/// forms.
pub fn parse(text: &str) -> Option<Timestamp> {
    let fits = |text: &str, shape: &str| {
        let mask = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
        text.bytes().map(mask).eq(shape.bytes())
    };
    let (whole_seconds, rest) = text.split_at_checked(19)?;
    let zone = match rest.strip_prefix('.') {
        Some(fraction) => fraction.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => rest,
    };
    let is_strict = fits(whole_seconds, "0000-00-00T00:00:00")
        && ["Z", "+00:00", "-00:00"]
            .iter()
            .any(|shape| fits(zone, shape));
    is_strict.then(|| text.parse().ok())?
}

/// The time of day at `elapsed` after `started`.
pub fn after(started: SystemTime, elapsed: Duration) -> Timestamp {
    let time = started
        .checked_add(elapsed)
        .and_then(|time| Timestamp::try_from(time).ok());
    time.unwrap_or(Timestamp::MAX)
}
