//! Chooses what to free when memory is short.
//!
//! Each function has a list of cuts that must be made in order: its VMs, its merged file, its
//! deduplicated instances, its patches. The lists of all functions are merged, ordered by the
//! expected delay to requests per byte freed.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use super::draft::{Cut, Draft};
use super::{Function, Host, Settings, State, Tier};

/// Headroom is for the requests expected within this many seconds. A deduplication takes some, so it
/// must begin well before its memory is needed.
const LOOKAHEAD: f64 = 8.0;
/// The most requests of one function, beyond those running, that headroom is kept for.
const LOOKAHEAD_RANKS: usize = 4;
/// Headroom takes at most the budget divided by this.
const HEADROOM_DIVISOR: u64 = 4;
/// Headroom includes the budget divided by this, for running requests to grow into. Only for this
/// part is anything dropped.
const GROWTH_DIVISOR: u64 = 32;
/// Memory used more often than this per second would be reloaded before its room was needed.
const HOT_RATE: f64 = 0.2;
/// The least delay that any cut is assumed to cause, if only through cold caches.
const LEAST_DELAY: Duration = Duration::from_millis(1);

/// The kind of harm that a cut does, mildest first.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Harm {
    /// Delays a request that is not expected soon. Only such cuts are made to gain headroom.
    Slight,
    /// Delays a request that is expected within seconds.
    Soon,
    MissesTarget,
    LosesState,
    BreaksMinimum,
}

/// Whether a request waits for the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Urgent,
    Unhurried,
}

#[derive(Clone, Copy)]
struct Loss {
    harm: Harm,
    /// The expected delay to requests, in seconds per second.
    seconds: f64,
    bytes_freed: u64,
}

impl Loss {
    fn compare(&self, other: &Self) -> Ordering {
        let per_byte = |loss: &Self| loss.seconds / loss.bytes_freed.max(1) as f64;
        let by_harm = self.harm.cmp(&other.harm);
        by_harm.then_with(|| per_byte(self).total_cmp(&per_byte(other)))
    }
}

/// Cuts of one function that are worth making only together.
struct CutGroup {
    function: usize,
    /// The group's range in [`CutList::cuts`].
    cuts: Range<usize>,
    loss: Loss,
}

#[derive(Default)]
struct CutList {
    cuts: Vec<Cut>,
    groups: Vec<CutGroup>,
}

impl Function {
    /// The memory that the function's new instances are expected to need before the next plan.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it saturates"
    )]
    pub fn expected_bytes(&self) -> u64 {
        let running = self
            .instances
            .iter()
            .filter(|it| it.state <= State::Warm)
            .count();
        let requests: f64 = (running + 1..=running + LOOKAHEAD_RANKS)
            .map(|rank| (self.demand.rate(rank, self.unused_for) * LOOKAHEAD).min(1.0))
            .sum();
        (requests * self.costs.running_bytes as f64) as u64
    }

    /// The memory that the policy could free, apart from that of VMs.
    pub fn cached_bytes(&self) -> u64 {
        let in_state = |state| self.instances.iter().filter(move |it| it.state == state);
        let snapshot = match self.tier {
            _ if in_state(State::Busy).next().is_some() => 0,
            Tier::Merged => self.costs.merged_bytes + self.costs.patches_bytes,
            Tier::Patches => self.costs.patches_bytes,
            Tier::Disk => 0,
        };
        snapshot
            + in_state(State::Deduplicated)
                .map(|it| it.bytes)
                .sum::<u64>()
    }
}

/// The bytes to keep free, so that the next requests need not wait for a cut.
pub fn headroom(settings: &Settings, host: &Host) -> u64 {
    let for_growth = settings.budget / GROWTH_DIVISOR;
    (host.expected.saturating_add(for_growth)).min(settings.budget / HEADROOM_DIVISOR)
}

/// Whether [`plan`](super::plan) would free memory. If not, it can be given any of the functions
/// without the rest.
pub fn is_short(settings: &Settings, host: &Host) -> bool {
    let committed = host.used.saturating_add(host.wanted);
    committed.saturating_add(headroom(settings, host)) > settings.budget
}

/// Makes room for waiting requests, and for `headroom` as far as that does slight harm.
pub fn free_memory(settings: &Settings, host: &Host, headroom: u64, drafts: &mut [Draft]) {
    let mut freed = 0;
    if host.wanted > 0 {
        freed = free_for_waiters(settings, host, drafts);
    }
    let short_of = |room: u64| {
        let committed = host.used.saturating_add(host.wanted);
        committed
            .saturating_add(room)
            .saturating_sub(settings.budget)
    };
    let CutList { cuts, groups } = CutList::of(drafts, Pace::Unhurried);
    if short_of(0) > freed.saturating_add(freeable(&groups)) {
        return;
    }
    let least_headroom = settings.budget / GROWTH_DIVISOR;
    for group in groups
        .into_iter()
        .take_while(|it| it.loss.harm == Harm::Slight)
    {
        let draft = &mut drafts[group.function];
        for &cut in &cuts[group.cuts] {
            if freed >= short_of(headroom) {
                return;
            }
            if freed < short_of(least_headroom) || only_compresses(draft, cut) {
                freed = freed.saturating_add(draft.apply(cut));
            }
        }
    }
}

/// Whether `cut` keeps in memory, as patches, all that it frees.
fn only_compresses(draft: &Draft, cut: Cut) -> bool {
    match cut {
        Cut::Deduplicate(_) => true,
        Cut::ReleaseMerged => draft.vms() == 0 && draft.function.costs.patches_bytes > 0,
        Cut::Drop(_) | Cut::Unload => false,
    }
}

/// Returns the bytes freed. A deduplication is slow, so a waiter counts on none that it can avoid.
fn free_for_waiters(settings: &Settings, host: &Host, drafts: &mut [Draft]) -> u64 {
    let CutList { cuts, groups } = CutList::of(drafts, Pace::Urgent);
    let short_of = |room: u64| (host.used.saturating_add(room)).saturating_sub(settings.budget);
    // If not all waiting requests can fit, freeing everything gains little: they will be admitted
    // as running requests end. So make room for the first one only, if that is possible.
    let can_admit_first = host.wanted_first > 0 && short_of(host.wanted_first) <= freeable(&groups);
    let needed = match short_of(host.wanted) <= freeable(&groups) {
        true => host.wanted,
        false if can_admit_first => host.wanted_first,
        false => return 0,
    };
    let mut freed = 0u64;
    for group in groups {
        let room = match group.loss.harm {
            Harm::Slight => needed.saturating_add(host.deduplicating),
            Harm::Soon | Harm::MissesTarget => needed,
            // Memory that is being freed is counted twice: as reserved, and as the daemon's own. So
            // state and `min_warm` are given up only when the first waiting request surely needs
            // their memory.
            _ if can_admit_first && !host.is_freeing => host.wanted_first,
            Harm::LosesState | Harm::BreaksMinimum => break,
        };
        for &cut in &cuts[group.cuts] {
            if freed >= short_of(room) {
                return freed;
            }
            freed = freed.saturating_add(drafts[group.function].apply(cut));
        }
    }
    freed
}

fn freeable(groups: &[CutGroup]) -> u64 {
    (groups.iter()).fold(0, |sum: u64, group| {
        sum.saturating_add(group.loss.bytes_freed)
    })
}

impl CutList {
    /// All possible cuts, least harmful first.
    fn of(drafts: &[Draft], pace: Pace) -> Self {
        let mut list = Self::default();
        for (function, draft) in drafts.iter().enumerate() {
            list.add_function(function, draft.clone(), pace);
        }
        // The sort is stable, so each function's cuts keep their order.
        list.groups.sort_by(|a, b| a.loss.compare(&b.loss));
        list
    }

    /// Appends all possible cuts of one function, in the order in which they must be made.
    fn add_function(&mut self, function: usize, mut draft: Draft, pace: Pace) {
        let draft = &mut draft;
        let places = (0..draft.members.len()).rev();
        for place in places.clone() {
            let member = draft.members[place];
            let is_worth_keeping = member.instance.can_deduplicate
                && !draft.function.single_use
                && (pace == Pace::Unhurried || member.instance.has_state);
            let cut = match member.state {
                Some(State::Warm) if is_worth_keeping => Cut::Deduplicate(place),
                Some(State::Warm | State::Pooled) => Cut::Drop(place),
                _ => continue,
            };
            self.push(function, draft, cut);
        }
        if draft.busy == 0 && draft.tier == Tier::Merged {
            self.push(function, draft, Cut::ReleaseMerged);
        }
        for place in places {
            if draft.members[place].state.is_some() {
                self.push(function, draft, Cut::Drop(place));
            }
        }
        if draft.busy == 0 && draft.tier == Tier::Patches {
            self.push(function, draft, Cut::Unload);
        }
    }

    /// Appends `cut`. If it loses less per byte than the function's previous group, the two are
    /// joined: a small VM is worth ending for the large file that it keeps mapped. The loss per
    /// byte therefore never falls within one function's list.
    fn push(&mut self, function: usize, draft: &mut Draft, cut: Cut) {
        let (harm, seconds) = assess(draft, cut);
        let mut loss = Loss {
            harm,
            seconds,
            bytes_freed: draft.apply(cut),
        };
        let mut first = self.cuts.len();
        self.cuts.push(cut);
        while let Some(below) = (self.groups)
            .pop_if(|below| below.function == function && below.loss.compare(&loss).is_gt())
        {
            first = below.cuts.start;
            loss = Loss {
                harm: below.loss.harm,
                seconds: loss.seconds + below.loss.seconds,
                bytes_freed: loss.bytes_freed.saturating_add(below.loss.bytes_freed),
            };
        }
        self.groups.push(CutGroup {
            function,
            cuts: first..self.cuts.len(),
            loss,
        });
    }
}

/// Returns the harm of `cut`, and its expected delay to requests in seconds per second.
fn assess(draft: &Draft, cut: Cut) -> (Harm, f64) {
    let function = draft.function;
    let costs = &function.costs;
    let unpacking = match draft.tier {
        Tier::Merged => Duration::ZERO,
        _ => costs.unpack.saturating_sub(costs.clone),
    };
    let [wake, clone] = [costs.wake, costs.clone].map(|it| it.saturating_add(unpacking));
    let (member, before, after) = match cut {
        Cut::Deduplicate(place) => (Some(draft.members[place]), Duration::ZERO, wake),
        Cut::Drop(place) => {
            let before = match draft.members[place].state {
                Some(State::Pooled) => costs.pooled,
                Some(State::Deduplicated) => wake,
                _ => Duration::ZERO,
            };
            (Some(draft.members[place]), before, clone)
        }
        Cut::ReleaseMerged => (None, costs.clone, costs.unpack),
        Cut::Unload => (None, costs.unpack, costs.load),
    };
    let (rank, unused_for) = match member {
        // However many requests are in flight, the next one takes a pooled VM.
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
