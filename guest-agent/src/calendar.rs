//! Dates in UTC.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::tz::Offset;

/// Rounds `time` down to a second. The result displays in the form of RFC 3339.
pub(crate) fn timestamp(time: SystemTime) -> Timestamp {
    let seconds = time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
    Timestamp::from_second(seconds.cast_signed()).unwrap_or(Timestamp::MAX)
}

/// The date as `YYYY/MM/DD`.
pub(crate) fn date(time: SystemTime) -> String {
    let date = Offset::UTC.to_datetime(timestamp(time)).date();
    date.to_string().replace('-', "/")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn dates_follow_the_leap_years() {
        let day = |days: u64| UNIX_EPOCH + Duration::new(days * 86_400 + 3723, 999_999_999);
        assert_eq!(
            [0, 11_016, 20_088, 47_541].map(|days| date(day(days))),
            ["1970/01/01", "2000/02/29", "2024/12/31", "2100/03/01"]
        );
        assert_eq!(timestamp(day(11_016)).to_string(), "2000-02-29T01:02:03Z");
    }
}
