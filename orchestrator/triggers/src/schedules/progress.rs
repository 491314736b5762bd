//! Which of a schedule's ticks are done, through claims, updates and jumps of the clock. No I/O.

use std::hash::{DefaultHasher, Hash, Hasher};

use fcfaas_model::catalog::ScheduleRecord;
use fcfaas_model::{Error, Result};
use jiff::{SignedDuration, Timestamp};

use super::ticks::Ticks;

/// The next tick that has not been claimed, whether or not the schedule is enabled.
pub fn next_tick(record: &ScheduleRecord, now: Timestamp) -> Option<Timestamp> {
    let ticks = Ticks::parse(&record.timing, record.timed).ok()?;
    // A clock that was far ahead has skipped these ticks, and has since been put right.
    let skipped = record.skipped.filter(|[_, until]| now < *until);
    let unfired = skipped.and_then(|[from, until]| ticks.after(from).filter(|it| *it <= until));
    unfired.or_else(|| ticks.after(record.done_until))
}

/// The schedule's own part of its flexible window.
pub fn delay(record: &ScheduleRecord) -> SignedDuration {
    let mut hasher = DefaultHasher::new();
    record.arn().hash(&mut hasher);
    let window = u64::from(record.window_minutes.unwrap_or(0)) * 60;
    SignedDuration::from_secs(
        hasher
            .finish()
            .checked_rem(window)
            .unwrap_or(0)
            .cast_signed(),
    )
}

/// A tick before this time is too old to fire.
pub fn oldest_allowed(record: &ScheduleRecord, now: Timestamp) -> Timestamp {
    let age = SignedDuration::from_secs(record.target.max_age_seconds.into());
    now.checked_sub(age + delay(record))
        .unwrap_or(Timestamp::MIN)
}

/// Marks `tick` as done. If it is too old to fire, it stands for all the ticks that are.
pub fn pass(record: &mut ScheduleRecord, tick: Timestamp, now: Timestamp) {
    let until = tick.max(oldest_allowed(record, now));
    match &mut record.skipped {
        Some([from, _]) if tick <= record.done_until => *from = until,
        skipped => {
            *skipped = (until > tick).then_some([tick, until]).or(*skipped);
            record.done_until = until;
        }
    }
}

/// Gives `new` the progress that follows from replacing `old` at the time `now`.
pub fn carry_on(
    old: Option<ScheduleRecord>,
    new: ScheduleRecord,
    now: Timestamp,
) -> Result<ScheduleRecord> {
    let second = Timestamp::from_second(now.as_second()).map_err(Error::host)?;
    let just_before = second
        .checked_sub(SignedDuration::from_secs(1))
        .map_err(Error::host)?;
    let is_once = Ticks::parse(&new.timing, second)?.is_once();
    let same = old.as_ref().filter(|old| old.timing == new.timing);
    // A single tick's age counts from `timed`, so it is not too old when it is resumed.
    let timed = same
        .filter(|it| it.is_enabled || !is_once)
        .map_or(second, |it| it.timed);
    let is_same_tick = |old: &ScheduleRecord| {
        let first = |it| Ticks::parse(it, timed).ok()?.after(Timestamp::UNIX_EPOCH);
        first(&old.timing) == first(&new.timing)
    };
    let (done_until, skipped) = match &old {
        Some(old) if is_once && is_same_tick(old) => (old.done_until, None),
        // A single tick that is already past fires at once.
        _ if is_once => (Timestamp::UNIX_EPOCH, None),
        Some(old) if same.is_some() && old.is_enabled => (old.done_until, old.skipped),
        Some(old) => {
            let skipped = old
                .skipped
                .map(|[from, until]| [from.max(just_before), until]);
            (old.done_until.max(just_before), skipped)
        }
        None => (just_before, None),
    };
    Ok(ScheduleRecord {
        created: old.as_ref().map_or(now, |it| it.created),
        region: old.as_ref().map_or(new.region, |it| it.region.clone()),
        firing: old.and_then(|it| it.firing),
        modified: now,
        timed,
        done_until,
        skipped,
        ..new
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn hour(number: i64) -> Timestamp {
        Timestamp::from_second((500_000 + number) * 3600).unwrap()
    }

    fn created(expression: &str) -> ScheduleRecord {
        let time = hour(0);
        let record = json!({
            "group": "g", "name": "n", "region": "r", "is_enabled": true, "deletes_itself": false,
            "timing": {"expression": expression, "time_zone": "UTC"},
            "target": {"arn": "", "resolved": {"name": "f"}, "is_workflow": false, "role": "", "max_age_seconds": 9000, "retries": 0},
            "created": time, "modified": time, "timed": time, "done_until": time,
        });
        carry_on(None, serde_json::from_value(record).unwrap(), time).unwrap()
    }

    /// The hours of the ticks that fire when the clock shows the hour `now`.
    fn fire(record: &mut ScheduleRecord, now: i64) -> Vec<i64> {
        let (now, mut fired) = (hour(now), Vec::new());
        while let Some(tick) = next_tick(record, now).filter(|it| *it <= now) {
            if tick.max(record.timed) >= oldest_allowed(record, now) {
                fired.push(tick.duration_since(hour(0)).as_hours());
            }
            pass(record, tick, now);
        }
        fired
    }

    fn set_enabled(record: &mut ScheduleRecord, is_enabled: bool, now: i64) {
        let new = ScheduleRecord {
            is_enabled,
            ..record.clone()
        };
        *record = carry_on(Some(record.clone()), new, hour(now)).unwrap();
    }

    #[test]
    fn a_clock_that_was_far_ahead_does_not_silence_a_schedule() {
        let mut record = created("rate(1 hour)");
        let fired = [0, 9000, 2, 3, -9000, 3, 4].map(|now| fire(&mut record, now));
        assert_eq!(
            fired,
            [&[0][..], &[8998, 8999, 9000], &[2], &[3], &[], &[], &[4]]
        );
    }

    #[test]
    fn a_pause_leaves_out_a_rates_ticks_but_not_a_single_one() {
        let once = hour(5).strftime("at(%Y-%m-%dT%H:%M:%S)").to_string();
        for (expression, after) in [("rate(1 hour)", 100), (&once, 5)] {
            let mut record = created(expression);
            fire(&mut record, 0);
            set_enabled(&mut record, false, 1);
            set_enabled(&mut record, true, 100);
            assert_eq!(fire(&mut record, 100), [after]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_tick_fires_twice_however_the_clock_jumps(steps in prop::collection::vec((-20..60i64, any::<bool>()), 1..40)) {
            let (mut record, mut fired) = (created("rate(1 hour)"), BTreeSet::new());
            for (now, is_paused_first) in steps {
                if is_paused_first {
                    set_enabled(&mut record, false, now);
                    set_enabled(&mut record, true, now);
                }
                for tick in fire(&mut record, now) {
                    prop_assert!(fired.insert(tick));
                }
            }
        }
    }
}
