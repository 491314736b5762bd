//! What goes because memory is short.
//!
//! Each function has a ladder of cuts, which must be taken in order: its VMs, its merged
//! file, its deduplicated instances, its patches. The ladders are merged by what a rung
//! is expected to cost requests, for each byte that it frees.

use std::time::Duration;

use super::draft::{Cut, Draft};
use super::{Function, Host, Settings, State, Tier};

/// Headroom is for the requests expected within this many seconds, until the next plan.
const LOOKAHEAD: f64 = 1.0;
/// The most requests of one function, beyond those running, that headroom is kept for.
const LOOKAHEAD_RANKS: usize = 4;
/// Headroom takes at most the budget divided by this.
const HEADROOM_DIVISOR: u64 = 4;
/// What is used more often than this, each second, would be back before its room was needed.
const HOT_RATE: f64 = 0.1;
/// Any cut costs at least this, if only in cold caches.
const LEAST_DELAY: Duration = Duration::from_millis(1);

/// What a cut gives up, least first.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Harm {
    /// Time, some day. Only these cuts are made for headroom.
    Slight,
    /// Time, within seconds.
    Soon,
    MissesTarget,
    LosesState,
    BreaksMinimum,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Loss {
    harm: Harm,
    /// Seconds of requests' time, each second, for each byte.
    density: f64,
}

struct Rung {
    function: usize,
    cut: Cut,
    bytes: u64,
    loss: Loss,
}

/// The bytes to keep free, so that the next requests need not wait for a cut.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub fn headroom(settings: &Settings, functions: &[Function]) -> u64 {
    let expected = |function: &Function| {
        let instances = function.instances.iter();
        let busy = instances.filter(|it| it.state == State::Busy).count();
        let requests: f64 = (busy + 1..=busy + LOOKAHEAD_RANKS)
            .map(|rank| (function.demand.rate(rank, function.unused_for) * LOOKAHEAD).min(1.0))
            .sum();
        requests * function.costs.running_bytes as f64
    };
    let bytes: f64 = functions.iter().map(expected).sum();
    (bytes as u64).min(settings.budget / HEADROOM_DIVISOR)
}

/// Makes room for waiting requests, and for `headroom` as far as that does slight harm.
pub fn relieve(settings: &Settings, host: &Host, headroom: u64, drafts: &mut [Draft]) {
    let mut rungs = Vec::new();
    for (function, draft) in drafts.iter().enumerate() {
        climb(function, draft.clone(), &mut rungs);
    }
    // Stable, so that each ladder keeps its order.
    rungs.sort_by(|a, b| {
        let by_density = a.loss.density.total_cmp(&b.loss.density);
        a.loss.harm.cmp(&b.loss.harm).then(by_density)
    });

    let short_of = |room: u64| (host.used.saturating_add(room)).saturating_sub(settings.budget);
    let freeable = (rungs.iter()).fold(0u64, |sum, rung| sum.saturating_add(rung.bytes));
    // When not all that wait can be let in, emptying the host for them gains little: they
    // will be let in as running requests end. So make room for one, if that can be done.
    let largest = (drafts
        .iter()
        .map(|draft| draft.function.costs.running_bytes))
    .max();
    let one_request = host.wanted.min(largest.unwrap_or(0));
    let is_stuck = drafts.iter().all(|draft| draft.busy == 0);
    let (needed, hoped_for) = if short_of(host.wanted) <= freeable {
        (host.wanted, host.wanted.saturating_add(headroom))
    } else if short_of(one_request) <= freeable || is_stuck {
        (one_request, one_request)
    } else {
        (0, 0)
    };

    let mut freed = 0u64;
    for rung in rungs {
        let room = match rung.loss.harm {
            Harm::Slight => hoped_for,
            _ => needed,
        };
        if freed >= short_of(room) {
            break;
        }
        freed = freed.saturating_add(drafts[rung.function].apply(rung.cut));
    }
}

/// Appends one function's ladder, on which the loss never falls.
fn climb(function: usize, mut draft: Draft, rungs: &mut Vec<Rung>) {
    let first = rungs.len();
    let mut take = |draft: &mut Draft, cut: Cut| {
        let (harm, seconds) = weigh(draft, cut);
        let bytes = draft.apply(cut);
        let density = seconds / bytes.max(1) as f64;
        let mut loss = Loss { harm, density };
        if let Some(below) = rungs[first..].last().filter(|below| below.loss > loss) {
            loss = below.loss;
        }
        rungs.push(Rung {
            function,
            cut,
            bytes,
            loss,
        });
    };

    let places = (0..draft.members.len()).rev();
    for place in places.clone() {
        let member = draft.members[place];
        match member.state {
            Some(State::Warm) if member.instance.can_deduplicate && !draft.function.single_use => {
                take(&mut draft, Cut::Deduplicate(place));
            }
            Some(State::Warm | State::Pooled) => take(&mut draft, Cut::Drop(place)),
            _ => {}
        }
    }
    if draft.busy == 0 && draft.tier == Tier::Merged {
        take(&mut draft, Cut::ReleaseMerged);
    }
    for place in places {
        if draft.members[place].state.is_some() {
            take(&mut draft, Cut::Drop(place));
        }
    }
    if draft.busy == 0 && draft.tier == Tier::Patches {
        take(&mut draft, Cut::Unload);
    }
}

/// The harm of `cut`, and the seconds that it is expected to cost requests each second.
fn weigh(draft: &Draft, cut: Cut) -> (Harm, f64) {
    let function = draft.function;
    let costs = &function.costs;
    let (member, before, after) = match cut {
        Cut::Deduplicate(place) => (Some(draft.members[place]), Duration::ZERO, costs.wake),
        Cut::Drop(place) => {
            let before = match draft.members[place].state {
                Some(State::Pooled) => costs.pooled,
                Some(State::Deduplicated) => costs.wake,
                _ => Duration::ZERO,
            };
            (Some(draft.members[place]), before, costs.clone)
        }
        Cut::ReleaseMerged => (None, costs.clone, costs.unpack),
        Cut::Unload => (None, costs.unpack, costs.load),
    };
    let (rank, unused_for) = match member {
        // Whatever is in flight, the next request takes a pooled VM.
        Some(member) if function.single_use => (member.rank - draft.busy, function.unused_for),
        Some(member) => (member.rank, member.instance.unused_for),
        None => (1, function.unused_for),
    };
    let rate = function.demand.rate(rank, unused_for);
    let is_warm = member.is_some_and(|it| it.state == Some(State::Warm));
    let loses_state = matches!(cut, Cut::Drop(_)) && member.is_some_and(|it| it.instance.has_state);
    let harm = if is_warm && member.is_some_and(|it| it.rank <= function.goal.min_warm) {
        Harm::BreaksMinimum
    } else if loses_state {
        Harm::LosesState
    } else if after > before && draft.would_miss_target(rank, after) {
        Harm::MissesTarget
    } else if rate > HOT_RATE {
        Harm::Soon
    } else {
        Harm::Slight
    };
    let delay = after.saturating_sub(before).max(LEAST_DELAY);
    (harm, rate * delay.as_secs_f64())
}
