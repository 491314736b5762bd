//! The times at which a schedule fires. No I/O and no clock.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use fcfaas_model::catalog::Timing;
use fcfaas_model::error::Rejected;
use fcfaas_model::require;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const MAX_EXPRESSION_BYTES: usize = 256;
const MONTHS: &str = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC";
const WEEKDAYS: &str = "SUN MON TUE WED THU FRI SAT";
const FORMS: &str = "write rate(5 minutes), cron(0 3 * * ? *) or at(2030-01-31T09:00:00)";

pub struct Ticks {
    rule: Rule,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

enum Rule {
    At(Timestamp),
    /// The first tick, and the seconds between ticks.
    Rate(Timestamp, i64),
    Cron(Box<Cron>, TimeZone),
}

impl Ticks {
    /// A rate that has no start begins at `timed`.
    pub fn parse(timing: &Timing, timed: Timestamp) -> Result<Self, Rejected> {
        let (text, name) = (timing.expression.trim(), &timing.time_zone);
        require!(
            timing.expression.len() <= MAX_EXPRESSION_BYTES,
            "a schedule's expression has at most {MAX_EXPRESSION_BYTES} bytes"
        );
        let zone = TimeZone::get(name).ok().filter(|it| !it.is_unknown());
        let zone = zone.ok_or_else(|| {
            Rejected(format!(
                "{name:.64} is no time zone; write one such as Europe/Berlin"
            ))
        })?;
        let rule = match text.strip_suffix(')').and_then(|it| it.split_once('(')) {
            Some(("at", time)) => at(time.trim(), &zone).map(Rule::At),
            Some(("rate", rate)) => {
                period(rate).map(|it| Rule::Rate(timing.start.unwrap_or(timed), it))
            }
            Some(("cron", fields)) => cron(fields).map(|it| Rule::Cron(it.into(), zone)),
            _ => Err(FORMS.to_owned()),
        };
        let rule =
            rule.map_err(|why| Rejected(format!("Invalid Schedule Expression {text}: {why}")))?;
        require!(
            timing
                .start
                .zip(timing.end)
                .is_none_or(|(start, end)| start <= end),
            "a schedule cannot end before it starts"
        );
        let (start, end) = (timing.start, timing.end);
        Ok(Self { rule, start, end })
    }

    pub fn is_once(&self) -> bool {
        matches!(self.rule, Rule::At(_))
    }

    /// The first tick after `time`. As on AWS, a single tick ignores the start and the end.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let before_start =
            (self.start).and_then(|it| it.checked_sub(SignedDuration::from_nanos(1)).ok());
        let from = before_start.map_or(time, |it| it.max(time));
        let next = match &self.rule {
            Rule::At(tick) => return (*tick > time).then_some(*tick),
            Rule::Rate(first, _) if *first > from => *first,
            Rule::Rate(first, period) => {
                let passed = from.duration_since(*first).as_secs() / period;
                first
                    .checked_add(SignedDuration::from_secs((passed + 1) * period))
                    .ok()?
            }
            Rule::Cron(cron, zone) => {
                let from = Timestamp::from_second(from.as_second())
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                cron.find_next_occurrence(&from, false).ok()?.timestamp()
            }
        };
        self.end.is_none_or(|end| next <= end).then_some(next)
    }
}

fn at(time: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let form = "write a time that exists, as 2030-01-31T09:00:00, with no offset or Z";
    let time = DateTime::strptime("%Y-%m-%dT%H:%M:%S", time).map_err(|_| form)?;
    let time = zone
        .to_timestamp(time)
        .ok()
        .filter(|it| *it > Timestamp::UNIX_EPOCH);
    Ok(time.ok_or("the time is out of range")?)
}

fn period(rate: &str) -> Result<i64, String> {
    let seconds = || {
        let (count, unit) = rate.trim().split_once(' ')?;
        let unit = match unit.trim().strip_suffix('s').unwrap_or(unit.trim()) {
            "minute" => 60,
            "hour" => 3600,
            "day" => 86_400,
            _ => return None,
        };
        Some(i64::from(count.parse::<u32>().ok().filter(|it| *it > 0)?) * unit)
    };
    Ok(seconds().ok_or("a rate is a whole number from 1, and then minutes, hours or days")?)
}

fn cron(fields: &str) -> Result<Cron, String> {
    let [minute, hour, day, month, weekday, year] = Vec::from_iter(fields.split_whitespace())[..]
    else {
        return Err("cron has six fields: minute, hour, day, month, weekday and year".to_owned());
    };
    // This also stops most lines from a crontab, where the weekdays have other numbers.
    if (day == "?") == (weekday == "?") {
        return Err("exactly one of the day and the weekday must be ?".to_owned());
    }
    // Alone, L is the last day of the week.
    let weekday = if weekday == "L" { "7" } else { weekday };
    let fields = [
        ("minute", minute, 0..=59, ""),
        ("hour", hour, 0..=23, ""),
        ("day", day, 1..=31, ""),
        ("month", month, 1..=12, MONTHS),
        ("weekday", weekday, 1..=7, WEEKDAYS),
        ("year", year, 1970..=2199, ""),
    ];
    let parser = CronParser::builder()
        .alternative_weekdays(true)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let parse = |texts: &[String]| parser.parse(&format!("0 {}", texts.join(" ")));
    let texts = (fields.clone()).map(|(_, text, all, names)| unwrap_ranges(text, all, names));
    let cron = parse(&texts).map_err(|error| {
        let is_wrong = |&place: &usize| {
            let mut alone = ["*"; 6].map(String::from);
            alone[place].clone_from(&texts[place]);
            parse(&alone).is_err()
        };
        let Some((name, text, all, names)) = (0..6).find(is_wrong).map(|it| &fields[it]) else {
            return error.to_string();
        };
        let (first, last) = (all.start(), all.end());
        let named = names
            .get(..3)
            .map(|it| format!(", where {first} is {it}"))
            .unwrap_or_default();
        format!("{text} is no {name}; those go from {first} to {last}{named}")
    })?;
    let first = cron.find_next_occurrence(&jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0), true);
    first
        .map(|_| cron)
        .map_err(|_| "no date fits it".to_owned())
}

/// Lists the values of each range that passes the end of its field, as `22-2` does on AWS.
fn unwrap_ranges(field: &str, all: RangeInclusive<usize>, names: &str) -> String {
    let value = |text: &str| {
        let named = || {
            Some(
                names
                    .split_terminator(' ')
                    .position(|it| it.eq_ignore_ascii_case(text))?
                    + 1,
            )
        };
        text.parse()
            .ok()
            .or_else(named)
            .filter(|it| all.contains(it))
    };
    let list = |item: &str| {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let ((first, last), step) = (range.split_once('-')?, step.parse::<NonZeroUsize>().ok()?);
        let (first, last) = value(first)
            .zip(value(last))
            .filter(|(first, last)| first > last)?;
        let values = (first..=*all.end())
            .chain(*all.start()..=last)
            .step_by(step.get());
        Some(Vec::from_iter(values.map(|it| it.to_string())).join(","))
    };
    Vec::from_iter(field.split(',').map(|it| list(it).unwrap_or(it.to_owned()))).join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn timing(expression: &str, zone: &str) -> Timing {
        Timing {
            expression: expression.into(),
            time_zone: zone.into(),
            start: None,
            end: None,
        }
    }

    /// The first three ticks after `from`, in UTC and without the year.
    fn first(timing: &Timing, from: &str) -> String {
        let from: Timestamp = format!("{from}Z").parse().unwrap();
        let ticks = Ticks::parse(timing, from).unwrap();
        let all = std::iter::successors(ticks.after(from), |it| ticks.after(*it));
        Vec::from_iter(all.take(3).map(|it| it.strftime("%m-%d %H:%M").to_string())).join(", ")
    }

    #[test]
    fn expressions_mean_what_they_do_on_aws() {
        // The first of January 2027 is a Friday.
        for (expression, ticks) in [
            ("rate(90 minutes)", "01-01 01:30, 01-01 03:00, 01-01 04:30"),
            ("at(2027-03-04T05:06:00)", "03-04 05:06"),
            (
                "cron(0/20 8 * * ? *)",
                "01-01 08:00, 01-01 08:20, 01-01 08:40",
            ),
            (
                "cron(0 8 ? * MON-FRI *)",
                "01-01 08:00, 01-04 08:00, 01-05 08:00",
            ),
            ("cron(0 8 ? * 1 *)", "01-03 08:00, 01-10 08:00, 01-17 08:00"),
            ("cron(0 8 ? * L *)", "01-02 08:00, 01-09 08:00, 01-16 08:00"),
            (
                "cron(0 8 ? * 6L *)",
                "01-29 08:00, 02-26 08:00, 03-26 08:00",
            ),
            (
                "cron(0 8 ? * 3#2 *)",
                "01-12 08:00, 02-09 08:00, 03-09 08:00",
            ),
            ("cron(0 8 L * ? *)", "01-31 08:00, 02-28 08:00, 03-31 08:00"),
            (
                "cron(0 8 3W * ? *)",
                "01-04 08:00, 02-03 08:00, 03-03 08:00",
            ),
            ("cron(0 8 1 jan,Jul ? 2027)", "01-01 08:00, 07-01 08:00"),
            (
                "cron(0 23-1 * * ? *)",
                "01-01 01:00, 01-01 23:00, 01-02 00:00",
            ),
            (
                "cron(0 8 ? * SAT-MON *)",
                "01-02 08:00, 01-03 08:00, 01-04 08:00",
            ),
            ("cron(0 8 * * ? 2026)", ""),
        ] {
            assert_eq!(
                first(&timing(expression, "UTC"), "2027-01-01T00:00"),
                ticks,
                "{expression}"
            );
        }
    }

    #[test]
    fn a_nightly_tick_fires_once_when_the_clocks_change() {
        let nightly = timing("cron(30 2 * * ? *)", "Europe/Berlin");
        assert_eq!(
            first(&nightly, "2027-03-27T00:00"),
            "03-27 01:30, 03-28 01:00, 03-29 00:30"
        );
        assert_eq!(
            first(&nightly, "2027-10-30T00:00"),
            "10-30 00:30, 10-31 00:30, 11-01 01:30"
        );
        let hourly = timing("cron(30 * * * ? *)", "Europe/Berlin");
        assert_eq!(
            first(&hourly, "2027-10-31T00:00"),
            "10-31 00:30, 10-31 01:30, 10-31 02:30"
        );
    }

    #[test]
    fn the_start_and_the_end_are_ticks_themselves() {
        for expression in ["rate(1 day)", "cron(0 6 * * ? *)"] {
            let bounded = Timing {
                start: "2027-02-01T06:00Z".parse().ok(),
                end: "2027-02-02T06:00Z".parse().ok(),
                ..timing(expression, "UTC")
            };
            assert_eq!(
                first(&bounded, "2027-01-01T00:00"),
                "02-01 06:00, 02-02 06:00"
            );
        }
    }

    #[test]
    fn a_wrong_expression_is_explained() {
        for (expression, zone, why) in [
            ("0 3 * * *", "UTC", "write rate("),
            ("cron(0 3 * * *)", "UTC", "six fields"),
            ("cron(0 3 1 * MON *)", "UTC", "must be ?"),
            ("cron(0 3 * * 1 *)", "UTC", "must be ?"),
            ("cron(0 3 ? * 0 *)", "UTC", "where 1 is SUN"),
            ("cron(0 24 * * ? *)", "UTC", "24 is no hour"),
            ("cron(0 8 30 2 ? *)", "UTC", "no date fits"),
            ("rate(0 minutes)", "UTC", "from 1"),
            ("rate(5 seconds)", "UTC", "minutes, hours"),
            ("at(2027-01-01T00:00:00Z)", "UTC", "no offset"),
            ("rate(1 day)", "Berlin", "no time zone"),
        ] {
            let error = Ticks::parse(&timing(expression, zone), Timestamp::UNIX_EPOCH)
                .err()
                .unwrap();
            assert!(error.0.contains(why), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn ticks_only_go_forward_whatever_the_fields(
            fields in "[*0-9][-/,0-9]{0,3} [*0-9][-/,0-9]{0,3} ([*1-9L][-/W0-9]{0,2} \\* \\?|\\? \\* [1-7][-#L1-5]{0,2}) \\*",
            zone in "America/Sao_Paulo|Australia/Lord_Howe|Europe/Dublin",
            second in 1_500_000_000..1_900_000_000i64,
        ) {
            let time = Timestamp::from_second(second).unwrap();
            if let Ok(ticks) = Ticks::parse(&timing(&format!("cron({fields})"), &zone), time) {
                let next = ticks.after(time);
                prop_assert!(next.is_none_or(|it| it > time && ticks.after(it).is_none_or(|later| later > it)));
            }
        }
    }
}
