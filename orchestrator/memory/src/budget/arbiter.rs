//! Decides who gets memory, and who waits.
//!
//! An ask must be *permitted*: it keeps the state safe, leaves room for others, and no waiter has
//! a better right. It must then *fit* in the memory that is free now. The governor frees idle
//! memory for asks that are permitted and do not fit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::claim::{Claim, Owner};
use super::ledger::{Id, Ledger, Run};
use super::lineage::Lineage;

/// A busy function leaves this fraction of the budget for other functions, and a busy tenant as
/// much again for other tenants. Running requests cannot be asked to give memory back.
const ROOM_DIVISOR: u64 = 64;
const LEAST_ROOM_BYTES: u64 = 16 << 20;
/// Events leave this fraction of their own memory free for synchronous requests.
const EVENT_ROOM_DIVISOR: u64 = 3;
/// Reserved concurrency sets aside at most this fraction of the budget, over all functions.
const SET_ASIDE_DIVISOR: u64 = 4;
/// How many of the longest waiters are checked for starvation. Each check visits every run.
const STARVATION_CHECKS: usize = 4;
/// One review lets at most this many waiters through, which bounds its time on an overloaded host.
const PERMITS_PER_REVIEW: usize = 32;
/// After this long, a running request waits on only for requests that began before its wait did.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// A request for a holding to have at least `bytes`.
#[derive(Debug, Clone)]
pub(super) struct Ask {
    pub id: Id,
    pub bytes: u64,
    /// Set if a new request is to run in the holding.
    pub start: Option<Claim>,
}

pub(super) struct Waiter {
    pub ask: Ask,
    pub since: Instant,
    pub notify: Arc<Notify>,
    /// The waiter's standing at the last review.
    pub standing: Standing,
    /// The memory that waiters who go before this one need.
    pub ahead_bytes: u64,
    /// Since when the waiter has been permitted, and has not fitted.
    pub short_since: Option<Instant>,
}

/// The memory of the other running requests of an asker's tenant and function.
#[derive(Debug, Clone, Default)]
pub(super) struct Standing {
    owner: Option<Owner>,
    tenant: u64,
    function: u64,
    /// Events go after synchronous requests, except that each function may run one.
    is_deferrable: bool,
}

#[derive(Default)]
pub(super) struct Arbiter {
    pub ledger: Ledger,
    pub patience: Duration,
    /// Keyed by a number from the series that runs are numbered in.
    pub waiters: BTreeMap<u64, Waiter>,
    /// A waiter that would have been served but for requests that began after it.
    starving: Option<u64>,
    last_number: u64,
}

impl Arbiter {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Grants `ask` if it is permitted and fits. `ticket` is its number among the waiters, if any.
    pub fn try_grant(&mut self, ask: &Ask, ticket: Option<u64>) -> bool {
        let waiter = ticket.and_then(|it| self.waiters.get(&it));
        let ahead = waiter.map_or(self.ledger.accounts.wanted_bytes, |it| it.ahead_bytes);
        let more = self.more(ask);
        let fits = more == 0 || more + ahead <= self.ledger.accounts.free_bytes();
        if !(fits && self.permits(ask, &self.standing(ask), ticket)) {
            return false;
        }
        let pinned = ask.start.as_ref().map_or(0, |it| it.pinned_bytes);
        self.ledger.cached_bytes = self.ledger.cached_bytes.saturating_sub(pinned);
        let (number, largest) = (self.next_number(), self.ledger.largest_claim());
        self.ledger.change(ask.id, |holding| {
            holding.bytes += more;
            if let Some(mut claim) = ask.start.clone() {
                claim.most_bytes = claim.most_bytes.min(largest);
                (holding.run, holding.is_leaving) = (Some(Run { claim, number }), false);
            }
        });
        true
    }

    /// Wakes the waiters that can go on, and totals the memory that must be freed for others.
    pub fn review(&mut self) {
        let all = self.waiters.values();
        let standings = Vec::from_iter(all.map(|it| self.standing(&it.ask)));
        for (waiter, standing) in self.waiters.values_mut().zip(standings) {
            waiter.standing = standing;
        }
        self.starving = self.find_starving();
        let mut order = Vec::from_iter(self.waiters.iter().map(|(&it, w)| (self.rank(w), it)));
        order.sort_unstable();
        let (free, mut wanted, mut first) = (self.ledger.accounts.free_bytes(), 0, 0);
        let (mut permits, mut paused) = (0, 0);
        for (_, ticket) in order {
            let Waiter { ask, standing, .. } = &self.waiters[&ticket];
            let more = self.more(ask);
            let is_permitted =
                permits < PERMITS_PER_REVIEW && self.permits(ask, standing, Some(ticket));
            permits += usize::from(is_permitted);
            paused += u64::from(ask.start.is_none() && standing.owner.is_some());
            let fits = more == 0 || wanted + more <= free;
            self.waiters.entry(ticket).and_modify(|waiter| {
                waiter.ahead_bytes = wanted;
                let is_short = is_permitted && !fits;
                waiter.short_since = is_short.then(|| waiter.short_since.unwrap_or(Instant::now()));
                if is_permitted && fits {
                    waiter.notify.notify_one();
                }
            });
            if is_permitted {
                wanted += more;
                first = if first == 0 { more } else { first };
            }
        }
        let accounts = &mut self.ledger.accounts;
        (accounts.wanted_bytes, accounts.wanted_first_bytes) = (wanted, first);
        accounts.paused_requests = paused;
    }

    /// Whether a waiter within a running chain can never be served: the policy has had its time to
    /// free memory, and every request that could end by itself has ended.
    pub fn is_hopeless(&self, ticket: u64) -> bool {
        let waiter = self.waiters.get(&ticket);
        let Some((waiter, claim)) = waiter.and_then(|it| Some((it, self.claim_of(&it.ask)?)))
        else {
            return false;
        };
        let is_earlier = |(_, run): &(Id, &Run)| run.number < ticket;
        let is_ours = |run: &Run| {
            claim
                .lineage
                .and_callers()
                .any(|it| *it == run.claim.lineage)
        };
        let mut ahead = self.ledger.runs().take_while(|(_, run)| !is_ours(run));
        if waiter.since.elapsed() >= LONGEST_WAIT && !ahead.any(|it| is_earlier(&it)) {
            return true;
        }
        // Bodies take their senders' time to go, which the policy cannot shorten.
        let coming = self.ledger.accounts.free_bytes() + self.ledger.body_bytes;
        (waiter.short_since).is_some_and(|since| since.elapsed() >= self.patience)
            && waiter.ahead_bytes == 0
            && self.more(&waiter.ask) > coming
            && !(self.ledger.runs().filter(is_earlier)).any(|(id, run)| self.is_at_work(id, run))
    }

    fn more(&self, ask: &Ask) -> u64 {
        ask.bytes.saturating_sub(self.ledger.holding(ask.id).bytes)
    }

    fn claim_of<'a>(&'a self, ask: &'a Ask) -> Option<&'a Claim> {
        let run = self.ledger.holding(ask.id).run.as_ref();
        ask.start.as_ref().or(run.map(|it| &it.claim))
    }

    fn standing(&self, ask: &Ask) -> Standing {
        let Some(Claim { owner, .. }) = self.claim_of(ask) else {
            return Standing::default();
        };
        let (ledger, own) = (&self.ledger, self.ledger.running_in(ask.id));
        let function = ledger.of_function(owner).saturating_sub(own);
        Standing {
            owner: Some(owner.clone()),
            tenant: ledger.of_tenant(owner).saturating_sub(own),
            is_deferrable: function > 0 && ask.start.as_ref().is_some_and(|it| it.is_event),
            function,
        }
    }

    /// Waiters are served in this order: work that has begun, and then the poorest owners.
    fn rank(&self, Waiter { ask, standing, .. }: &Waiter) -> impl Ord + use<> {
        let holding = self.ledger.holding(ask.id);
        let is_new = match &ask.start {
            Some(claim) => !claim.lineage.is_call(),
            None => holding.bytes == 0 && holding.run.is_none(),
        };
        let leads = !is_new && self.claim_of(ask).is_some_and(|it| self.leads(it));
        let urgency = (!holding.is_leaving, !leads, is_new, standing.is_deferrable);
        (urgency, standing.tenant, standing.function)
    }

    fn permits(&self, ask: &Ask, standing: &Standing, ticket: Option<u64>) -> bool {
        let Some(claim) = self.claim_of(ask) else {
            return true;
        };
        let has_begun = ask.start.is_none() || claim.lineage.is_call();
        self.is_safe(ask, claim, standing, None)
            && !self.is_outranked(ask, claim, standing, ticket)
            && self.leaves_room_for_the_poorer(ask, claim, standing)
            || has_begun && self.leads(claim)
    }

    /// Whether the running requests of poorer owners could still finish first, or else grow until
    /// their owners hold as much as the asker's.
    fn leaves_room_for_the_poorer(&self, ask: &Ask, claim: &Claim, ours: &Standing) -> bool {
        let (ledger, more) = (&self.ledger, self.more(ask));
        let free = (ledger.capacity()).saturating_sub(ledger.accounts.running_bytes + more);
        let lead = |theirs: &Claim| match theirs.owner.tenant == claim.owner.tenant {
            _ if theirs.lineage.awaits_a_call() => 0,
            true if claim.lineage.is_call() => 0,
            true => (ours.function).saturating_sub(ledger.of_function(&theirs.owner)),
            false => (ours.tenant).saturating_sub(ledger.of_tenant(&theirs.owner)),
        };
        more == 0 || {
            let kept = ledger.claims_needing_over(free).map(lead).max();
            let (bytes, kept) = (ledger.holding(ask.id).bytes + more, kept.unwrap_or(0) / 2);
            let most_bytes = claim.most_bytes.min(ledger.largest_claim());
            kept == 0 || ledger.is_safe_with((ask.id, bytes, most_bytes), kept, None)
        }
    }

    fn is_safe(
        &self,
        ask: &Ask,
        claim: &Claim,
        standing: &Standing,
        last_run: Option<u64>,
    ) -> bool {
        let bytes = ask.bytes.max(self.ledger.holding(ask.id).bytes);
        let most_bytes = claim.most_bytes.min(self.ledger.largest_claim());
        let pinned = ask.start.as_ref().map_or(0, |it| it.pinned_bytes);
        let kept = self.room_for_others(ask, claim, standing, most_bytes);
        // With no other request to protect, even a claim on the whole capacity must be admitted.
        let others_run = self.ledger.accounts.running_bytes > self.ledger.running_in(ask.id);
        let kept = kept + pinned * u64::from(others_run);
        (self.ledger).is_safe_with((ask.id, bytes, most_bytes), kept, last_run)
    }

    fn room_for_others(&self, ask: &Ask, claim: &Claim, ours: &Standing, most_bytes: u64) -> u64 {
        let (ledger, budget) = (&self.ledger, self.ledger.accounts.budget_bytes);
        let room = (budget / ROOM_DIVISOR).max(LEAST_ROOM_BYTES);
        if ask.start.is_none() || claim.lineage.is_call() {
            return room;
        }
        if self.is_alone_and_warm(ask, ours) || self.is_within_set_aside(&claim.owner, ours) {
            return 0;
        }
        let for_clients = u64::from(ours.is_deferrable) * ledger.event_bytes / EVENT_ROOM_DIVISOR;
        let set_aside = (ledger.unused_set_aside().min(budget / SET_ASIDE_DIVISOR))
            .min(ledger.capacity().saturating_sub(most_bytes.max(ask.bytes)) / 2);
        room * (u64::from(ours.tenant > 0) + u64::from(ours.function > 0)) + for_clients + set_aside
    }

    /// Whether the request is its function's only one, in an instance that is already there.
    fn is_alone_and_warm(&self, ask: &Ask, standing: &Standing) -> bool {
        standing.function == 0 && self.more(ask) == 0
    }

    fn is_within_set_aside(&self, owner: &Owner, standing: &Standing) -> bool {
        let most = self.ledger.accounts.budget_bytes / SET_ASIDE_DIVISOR;
        standing.function < self.ledger.set_aside_within(owner, most)
    }

    /// Whether a request may use the memory that is kept back for the first request in the order.
    /// That request may, and so may the first of its callees, the first of that one's, and so on.
    pub fn leads(&self, claim: &Claim) -> bool {
        let running = || self.ledger.runs().map(|(_, run)| &run.claim.lineage);
        let Some(first) = running().next() else {
            return true;
        };
        let is_first_callee = |ours: &Lineage| {
            let earliest = running().find(|it| it.caller() == ours.caller());
            earliest.is_none_or(|it| it == ours)
        };
        let line = || claim.lineage.and_callers();
        line().any(|it| it == first) && line().take_while(|&it| it != first).all(is_first_callee)
    }

    /// Whether a running request waits neither for a call nor for memory.
    fn is_at_work(&self, id: Id, run: &Run) -> bool {
        let is_its_growth = |waiter: &Waiter| waiter.ask.id == id && waiter.ask.start.is_none();
        !run.claim.lineage.awaits_a_call() && !self.waiters.values().any(is_its_growth)
    }

    /// Whether an ask must let a waiter go first.
    fn is_outranked(&self, ask: &Ask, claim: &Claim, ours: &Standing, ticket: Option<u64>) -> bool {
        let owner = &claim.owner;
        if self.waiters.is_empty() || self.is_within_set_aside(owner, ours) {
            return false;
        }
        let is_alone_and_warm = self.is_alone_and_warm(ask, ours);
        let outranks = |(&number, waiter): (&u64, &Waiter)| {
            let theirs = &waiter.standing;
            let Some(rival) = theirs.owner.as_ref().filter(|&it| it != owner) else {
                return false;
            };
            let is_same_tenant = rival.tenant == owner.tenant;
            let (their_bytes, our_bytes) = match is_same_tenant {
                true => (theirs.function, ours.function),
                false => (theirs.tenant, ours.tenant),
            };
            let is_starving = self.starving == Some(number)
                && ask.start.is_some()
                && ticket.is_none_or(|it| number < it)
                && their_bytes <= our_bytes;
            match (theirs.is_deferrable, ours.is_deferrable) {
                _ if is_same_tenant && claim.lineage.is_call() => false,
                _ if is_alone_and_warm => {
                    is_starving && waiter.since.elapsed() >= self.patience / 2
                }
                (true, false) => false,
                (false, true) if is_same_tenant => true,
                _ => is_starving || their_bytes + waiter.ask.bytes < our_bytes,
            }
        };
        self.waiters.iter().any(outranks)
    }

    /// A waiter that older requests keep out is not starving: to hold others back would not help.
    fn find_starving(&self) -> Option<u64> {
        let waiters = self.waiters.iter();
        let overdue = waiters.take_while(|(_, it)| it.since.elapsed() >= self.patience / 4);
        let mut alone = overdue
            .filter(|(_, it)| it.standing.function == 0)
            .take(STARVATION_CHECKS);
        let starving = alone.find(|&(&number, Waiter { ask, standing, .. })| {
            (self.claim_of(ask)).is_some_and(|it| self.is_safe(ask, it, standing, Some(number)))
        });
        starving.map(|(&number, _)| number)
    }
}
