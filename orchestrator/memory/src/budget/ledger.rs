//! Who holds how much memory, and whether every running request could still finish.
//!
//! The test is the banker's algorithm. A state is safe if the running requests can be put in an
//! order in which each can reach its largest size, using the memory that the earlier ones free.
//! The best order is by the memory that each may still need, least first.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Owner};

/// A claim counts for at most the capacity less this fraction of it. The rest lets other requests
/// run beside a function that could fill the whole host.
const UNCLAIMABLE_DIVISOR: u64 = 8;

pub(super) type Id = u64;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Accounts {
    pub budget_bytes: u64,
    /// The daemon and the files that it keeps in memory.
    pub shared_bytes: u64,
    /// Held by guests, or reserved for them.
    pub charged_bytes: u64,
    /// The part of `charged_bytes` that belongs to running requests.
    pub running_bytes: u64,
    /// The part of `charged_bytes` that is about to be freed.
    pub leaving_bytes: u64,
    /// The memory that must be free before the waiters whose turn it is can go on.
    pub wanted_bytes: u64,
    /// The part of `wanted_bytes` that the first waiter needs.
    #[serde(skip)]
    pub wanted_first_bytes: u64,
    /// The number of running requests that wait for memory to grow into.
    pub paused_requests: u64,
}

impl Accounts {
    pub fn free_bytes(&self) -> u64 {
        (self.budget_bytes).saturating_sub(self.shared_bytes + self.charged_bytes)
    }
}

#[derive(Debug, Default)]
pub(super) struct Holding {
    pub bytes: u64,
    pub is_leaving: bool,
    /// `None` for an idle instance, or for work that frees its memory without needing more.
    pub run: Option<Run>,
}

#[derive(Debug)]
pub(super) struct Run {
    pub claim: Claim,
    /// Runs and waits are numbered in one series, in the order in which they began.
    pub number: u64,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub accounts: Accounts,
    /// The parts of the shared memory that hold idle functions' snapshots, and requests' bodies.
    /// A running request can wait for either to be freed.
    pub cached_bytes: u64,
    pub body_bytes: u64,
    /// The part of the running requests' memory that belongs to events.
    pub event_bytes: u64,
    holdings: HashMap<Id, Holding>,
    /// The running requests, each with the memory that it may still need.
    by_need: BTreeSet<(u64, Id)>,
    by_tenant: HashMap<Arc<str>, u64>,
    by_function: HashMap<Owner, u64>,
    set_aside: HashMap<Owner, u64>,
    total_set_aside: u64,
    /// The sum of what is set aside and not in use by its owner.
    unused_set_aside: u64,
}

impl Ledger {
    pub fn holding(&self, id: Id) -> &Holding {
        const EMPTY: &Holding = &Holding {
            bytes: 0,
            is_leaving: false,
            run: None,
        };
        self.holdings.get(&id).unwrap_or(EMPTY)
    }

    /// Every change to a holding goes through here, which keeps the totals.
    pub fn change<T>(&mut self, id: Id, edit: impl FnOnce(&mut Holding) -> T) -> T {
        let mut holding = self.holdings.remove(&id).unwrap_or_default();
        self.count(id, &holding, false);
        let outcome = edit(&mut holding);
        self.count(id, &holding, true);
        if holding.bytes > 0 || holding.run.is_some() {
            self.holdings.insert(id, holding);
        }
        outcome
    }

    fn count(&mut self, id: Id, holding: &Holding, is_added: bool) {
        let apply = |total: &mut u64| match is_added {
            true => *total += holding.bytes,
            false => *total -= holding.bytes,
        };
        apply(&mut self.accounts.charged_bytes);
        if holding.is_leaving {
            apply(&mut self.accounts.leaving_bytes);
        }
        let Some(Run { claim, .. }) = &holding.run else {
            return;
        };
        apply(&mut self.accounts.running_bytes);
        if claim.is_event {
            apply(&mut self.event_bytes);
        }
        let need = (claim.most_bytes.saturating_sub(holding.bytes), id);
        match is_added {
            true => self.by_need.insert(need),
            false => self.by_need.remove(&need),
        };
        self.unused_set_aside -= self.unused_set_aside_of(&claim.owner);
        update_total(&mut self.by_tenant, &claim.owner.tenant, apply);
        update_total(&mut self.by_function, &claim.owner, apply);
        self.unused_set_aside += self.unused_set_aside_of(&claim.owner);
    }

    pub fn set_aside(&mut self, owner: &Owner, bytes: u64) {
        self.unused_set_aside -= self.unused_set_aside_of(owner);
        update_total(&mut self.set_aside, owner, |own| {
            self.total_set_aside = self.total_set_aside + bytes - *own;
            *own = bytes;
        });
        self.unused_set_aside += self.unused_set_aside_of(owner);
    }

    /// What is set aside for `owner`, if all that is set aside is scaled down to `most_bytes`.
    pub fn set_aside_within(&self, owner: &Owner, most_bytes: u64) -> u64 {
        let own = self.set_aside.get(owner).copied().unwrap_or(0);
        let scaled =
            (u128::from(own) * u128::from(most_bytes)).checked_div(self.total_set_aside.into());
        scaled
            .and_then(|it| it.try_into().ok())
            .map_or(own, |it| own.min(it))
    }

    fn unused_set_aside_of(&self, owner: &Owner) -> u64 {
        let set_aside = self.set_aside.get(owner);
        set_aside.map_or(0, |it| it.saturating_sub(self.of_function(owner)))
    }

    pub fn unused_set_aside(&self) -> u64 {
        self.unused_set_aside
    }

    /// The memory of a tenant's running requests.
    pub fn of_tenant(&self, owner: &Owner) -> u64 {
        self.by_tenant.get(&owner.tenant).copied().unwrap_or(0)
    }

    /// The memory of a function's running requests.
    pub fn of_function(&self, owner: &Owner) -> u64 {
        self.by_function.get(owner).copied().unwrap_or(0)
    }

    /// A holding's memory if a request runs in it, and otherwise 0.
    pub fn running_in(&self, id: Id) -> u64 {
        let holding = self.holding(id);
        holding.run.as_ref().map_or(0, |_| holding.bytes)
    }

    /// The memory that running requests could have, once everything else had been freed.
    pub fn capacity(&self) -> u64 {
        let freeable = self.cached_bytes + self.body_bytes;
        let fixed = self.accounts.shared_bytes.saturating_sub(freeable);
        self.accounts.budget_bytes.saturating_sub(fixed)
    }

    pub fn largest_claim(&self) -> u64 {
        self.capacity() - self.capacity() / UNCLAIMABLE_DIVISOR
    }

    /// The running requests, in the order in which they could finish.
    pub fn runs(&self) -> impl Iterator<Item = (Id, &Run)> {
        let ids = self.by_need.iter().map(|&(_, id)| id);
        ids.filter_map(|id| Some((id, self.holding(id).run.as_ref()?)))
    }

    /// The claims of the running requests that may still need more than `bytes`.
    pub fn claims_needing_over(&self, bytes: u64) -> impl Iterator<Item = &Claim> {
        let needy = self.by_need.range((bytes + 1, 0)..);
        needy.filter_map(|&(_, id)| Some(&self.holding(id).run.as_ref()?.claim))
    }

    pub fn running_ids(&self) -> Vec<Id> {
        self.by_need.iter().map(|&(_, id)| id).collect()
    }

    /// The memory that is not needed to let the first running request finish.
    pub fn slack(&self) -> u64 {
        let need = self.by_need.first().map_or(0, |&(need, _)| need);
        (self.capacity()).saturating_sub(self.accounts.running_bytes + need)
    }

    /// Whether the state would be safe, with `kept` bytes to spare, if holding `id` had `bytes` and
    /// could reach `most_bytes`. Runs numbered above `last_run` are taken to have ended.
    pub fn is_safe_with(
        &self,
        (id, bytes, most_bytes): (Id, u64, u64),
        kept: u64,
        last_run: Option<u64>,
    ) -> bool {
        let is_absent = |other: Id| {
            let run = self.holding(other).run.as_ref();
            other == id || last_run.zip(run).is_some_and(|(last, it)| it.number > last)
        };
        let absent_bytes = match last_run {
            None => self.running_in(id),
            Some(_) => (self.runs().filter(|&(other, _)| is_absent(other)))
                .map(|(other, _)| self.running_in(other))
                .sum(),
        };
        let others_bytes = self.accounts.running_bytes - absent_bytes;
        if others_bytes == 0 && kept == 0 {
            return true;
        }
        let Some(mut free) = self.capacity().checked_sub(others_bytes + bytes + kept) else {
            return false;
        };
        // The requests after this one in the order lose nothing, as this one ends before them.
        let need = most_bytes.saturating_sub(bytes);
        for &(others_need, other) in self.by_need.iter().filter(|it| !is_absent(it.1)) {
            if free >= need || free < others_need {
                break;
            }
            free += self.running_in(other);
        }
        free >= need
    }
}

/// Keeps no entry for a total of 0, so that the map does not grow with every function ever run.
fn update_total<K: Clone + Eq + Hash>(
    totals: &mut HashMap<K, u64>,
    key: &K,
    edit: impl FnOnce(&mut u64),
) {
    let (key, mut total) = totals.remove_entry(key).unwrap_or_else(|| (key.clone(), 0));
    edit(&mut total);
    if total > 0 {
        totals.insert(key, total);
    }
}
