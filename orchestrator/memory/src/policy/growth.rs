//! Starts instances and pooled VMs ahead of requests when memory is free.

use std::time::Duration;

use super::draft::{Cut, Draft, Member};
use super::expiry::pool_size;
use super::{Settings, State, Tier};

/// Spends `spare` bytes on each function's `min_warm`, and then on pools, busiest function first.
pub fn grow(settings: &Settings, now: Duration, mut spare: u64, drafts: &mut [Draft]) {
    for draft in drafts.iter_mut() {
        fill_minimum(draft, &mut spare);
    }

    let mut short: Vec<(f64, usize, &mut Draft)> = (drafts.iter_mut())
        .filter_map(|draft| {
            let function = draft.function;
            let missing =
                pool_size(settings, now, draft).checked_sub(draft.count(State::Pooled))?;
            let rate = function.demand.rate(1, function.unused_for);
            (missing > 0).then_some((rate, missing, draft))
        })
        .collect();
    short.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, missing, draft) in short {
        let places = (draft.function.max_instances).saturating_sub(draft.instances());
        draft.added_pooled = afford(draft, missing.min(places), &mut spare);
    }
}

/// Adds warm instances up to `min_warm`. Deduplicated instances with state are woken first, because
/// requests would otherwise go to the new instances and the state would go unused. At
/// `max_instances`, pooled or deduplicated instances without state are dropped to make room.
fn fill_minimum(draft: &mut Draft, spare: &mut u64) {
    let function = draft.function;
    let running = draft.busy + draft.count(State::Warm);
    let missing = function.goal.min_warm.saturating_sub(running);
    if missing == 0 {
        return;
    }
    let can_drop = |&place: &usize| {
        let member = draft.members[place];
        member.state > Some(State::Warm) && !member.instance.has_state
    };
    let droppable: Vec<usize> = (0..draft.members.len()).rev().filter(can_drop).collect();
    let can_wake = |it: &&Member| it.state == Some(State::Deduplicated) && it.instance.has_state;
    let wakeable = draft.members.iter().filter(can_wake).count();
    let staying = draft.instances() - droppable.len();
    let places = function.max_instances.saturating_sub(staying) + wakeable;
    draft.added_warm = afford(draft, missing.min(places), spare);
    if draft.added_warm > wakeable {
        let excess = (draft.instances() - wakeable).saturating_sub(function.max_instances);
        for &place in droppable.iter().take(excess) {
            draft.apply(Cut::Drop(place));
        }
    }
}

/// Returns how many of `count` new VMs fit in `spare` bytes, and subtracts their cost.
///
/// Each VM is charged as if it were busy, so that it causes no memory pressure that would undo it.
fn afford(draft: &Draft, count: usize, spare: &mut u64) -> usize {
    let costs = &draft.function.costs;
    let snapshot = match draft.tier {
        _ if draft.added_warm > 0 => 0,
        Tier::Merged => 0,
        Tier::Patches => costs.merged_bytes,
        Tier::Disk => costs.merged_bytes.saturating_add(costs.patches_bytes),
    };
    let each = (costs.running_bytes.max(costs.warm_bytes)).max(costs.pooled_bytes);
    let affordable = match spare.checked_sub(snapshot) {
        Some(left) => left.checked_div(each).unwrap_or(u64::MAX),
        None => 0,
    };
    let count = count.min(usize::try_from(affordable).unwrap_or(usize::MAX));
    if count > 0 {
        *spare -= snapshot + each * count as u64;
    }
    count
}
