//! `fcfaas logs`.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use fcfaas_control::log_files::LogFilter;
use fcfaas_engine::logs::LogLine;
use fcfaas_model::text::printable;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use reqwest::Method;

use super::args::LogsArgs;
use super::{Client, output};

pub fn run(client: &Client, args: LogsArgs) -> Result<()> {
    let period = args.since.zip(args.until);
    ensure!(
        period.is_none_or(|(since, until)| since < until),
        "--since must be earlier than --until, as in --since 5m --until 1m"
    );
    let filter = serde_urlencoded::to_string(LogFilter {
        since: args.since,
        until: args.until,
        request_id: args.request_id.map(|it| it.trim().to_owned()),
    })?;
    let path = format!("/logs?follow={}&{filter}", args.follow);
    for line in BufReader::new(client.send_to_either(Method::GET, &args.name, &path)?).lines() {
        let line: LogLine = serde_json::from_str(&line.context("lost the daemon")?)?;
        let text = printable(&line.text);
        output::result(format!("{:.3} {} {text}", line.time, line.instance))?;
    }
    Ok(())
}

/// A time with no offset is in UTC, as the printed lines' times are.
pub fn parse_time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    let in_utc = || {
        text.parse::<DateTime>()
            .ok()?
            .to_zoned_datetime(TimeZone::UTC)
            .ok()
    };
    let ago = || {
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()
    };
    (text.parse().ok())
        .or_else(|| Some(in_utc().or_else(ago)?.timestamp()))
        .context("expected a time ago, such as 90s, 15m or 2d, or a time, such as 2027-01-31T08:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_some_time_ago() {
        let eight: Timestamp = "2027-01-31T08:00:00Z".parse().unwrap();
        for text in [
            "2027-01-31T08:00:00.000Z",
            "2027-01-31 08:00",
            " 2027-01-31T09:00+01:00",
        ] {
            assert_eq!(parse_time(text).unwrap(), eight, "{text}");
        }
        for (text, seconds) in [("90s", 90), ("1h30m", 5400), ("2 days ago", 172_800)] {
            let time = parse_time(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(time).as_secs(), seconds);
        }
        assert!(
            ["15", "yesterday", ""]
                .iter()
                .all(|it| parse_time(it).is_err())
        );
    }
}
