//! Dates in UTC.

use std::time::{SystemTime, UNIX_EPOCH};

const DAY_SECONDS: u64 = 86_400;

/// The year, month and day, with `separator` between them.
pub(crate) fn date(time: SystemTime, separator: char) -> String {
    let mut days = seconds(time) / DAY_SECONDS;
    let (mut year, mut month) = (1970, 1);
    loop {
        let length = match month {
            2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if days < length {
            return format!("{year}{separator}{month:02}{separator}{:02}", days + 1);
        }
        days -= length;
        (year, month) = (year + month / 12, month % 12 + 1);
    }
}

/// In the form of RFC 3339, rounded down to a second.
pub(crate) fn timestamp(time: SystemTime) -> String {
    let of_day = seconds(time) % DAY_SECONDS;
    let (hour, minute, second) = (of_day / 3600, of_day / 60 % 60, of_day % 60);
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", date(time, '-'))
}

/// Whole ones, since 1970.
pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn dates_follow_the_leap_years() {
        let day = |days| UNIX_EPOCH + Duration::from_secs(days * DAY_SECONDS + 3723);
        assert_eq!(
            [0, 11_016, 20_088, 47_541].map(|days| date(day(days), '/')),
            ["1970/01/01", "2000/02/29", "2024/12/31", "2100/03/01"]
        );
        assert_eq!(timestamp(day(11_016)), "2000-02-29T01:02:03Z");
    }
}
