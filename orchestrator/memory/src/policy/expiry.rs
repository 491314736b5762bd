//! Frees instances and files that have been unused for too long, however much memory is free.

use std::time::Duration;

use super::draft::{Cut, Draft, Member};
use super::{Settings, State, Tier};

/// When requests arrive at random, 95% of gaps are shorter than this multiple of the mean gap.
const GAPS_TO_WAIT: f64 = 3.0;

/// Adds the function's expiries to `draft`, and returns the bytes freed.
pub fn expire(settings: &Settings, now: Duration, draft: &mut Draft) -> u64 {
    let mut freed = 0u64;
    for place in 0..draft.members.len() {
        if let Some(cut) = expired(settings, draft, place) {
            freed = freed.saturating_add(draft.apply(cut));
        }
    }

    let pool = pool_size(settings, now, draft);
    let mut pooled = 0;
    for place in 0..draft.members.len() {
        let member = draft.members[place];
        if member.state == Some(State::Pooled) {
            pooled += 1;
            // The wanted pool size changes with each request, so a surplus VM stays for a while.
            let is_spare = pooled > pool && member.instance.unused_for >= settings.idle;
            if is_spare || pooled > settings.max_pooled {
                freed = freed.saturating_add(draft.apply(Cut::Drop(place)));
            }
        }
    }

    let function = draft.function;
    let will_grow = pool > 0 || function.goal.min_warm > 0;
    if draft.tier == Tier::Merged
        && draft.vms() == 0
        && !will_grow
        && function.unused_for >= keep_for(settings, draft, 1, function.costs.unpack)
    {
        freed = freed.saturating_add(draft.apply(Cut::ReleaseMerged));
    }
    freed
}

fn expired(settings: &Settings, draft: &Draft, place: usize) -> Option<Cut> {
    let Member { instance, rank, .. } = draft.members[place];
    let function = draft.function;
    let is_too_old = instance.unused_for >= settings.idle.saturating_add(settings.keep_dedup);
    match instance.state {
        State::Warm if rank <= function.goal.min_warm => None,
        State::Warm if !instance.can_deduplicate => {
            (instance.unused_for >= settings.keep_alive).then_some(Cut::Drop(place))
        }
        State::Warm => {
            let is_due =
                instance.unused_for >= keep_for(settings, draft, rank, function.costs.wake);
            // A single-use instance has served no request, so a clone is as good as its patches.
            is_due.then_some(match is_too_old || function.single_use {
                true => Cut::Drop(place),
                false => Cut::Deduplicate(place),
            })
        }
        State::Deduplicated => is_too_old.then_some(Cut::Drop(place)),
        State::Busy | State::Pooled => None,
    }
}

/// How long to keep an unused instance or file that saves requests at `rank` a wait of `start`.
fn keep_for(settings: &Settings, draft: &Draft, rank: usize, start: Duration) -> Duration {
    if draft.would_miss_target(rank, start) {
        return settings.keep_alive;
    }
    let earned = (draft.function.demand.trusted_gap(rank))
        .filter(|&gap| gap < settings.keep_alive.as_secs_f64())
        .and_then(|gap| Duration::try_from_secs_f64(gap * GAPS_TO_WAIT).ok());
    let earned = earned.unwrap_or_default();
    earned.max(settings.idle).min(settings.keep_alive)
}

/// The number of pooled VMs that recent demand calls for, in addition to the free instances.
pub fn pool_size(settings: &Settings, now: Duration, draft: &Draft) -> usize {
    let function = draft.function;
    let demand = &function.demand;
    // Every function needs a first instance. Only a second need suggests that more will follow.
    let is_called_for = (function.single_use || demand.needs_repeatedly())
        && (demand.since_need(now))
            .is_some_and(|since| since < keep_for(settings, draft, 1, function.costs.clone));
    if !is_called_for {
        return 0;
    }
    let free = draft.count(State::Warm) + draft.count(State::Deduplicated) + draft.added_warm;
    let size = demand.needed_at_once().min(settings.max_pooled);
    size.saturating_sub(free)
}
