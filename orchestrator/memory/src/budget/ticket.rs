//! A place among the waiters for memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::arbiter::{Arbiter, Ask, Standing, Waiter};
use super::lineage::Waiting;
use super::{Budget, NoRoom};

/// Some outcomes depend on the time alone, so a waiter tries again this often unprompted.
pub const RETRY_PERIOD: Duration = Duration::from_millis(100);

/// Keeps an ask's place from its first refusal until it is granted, or the ticket is dropped.
pub struct Ticket {
    budget: Arc<Budget>,
    notify: Arc<Notify>,
    number: Option<u64>,
    /// Set while the wait holds up a chain that has begun, whose time-outs it extends.
    chain: Option<Waiting>,
}

impl Ticket {
    pub(super) fn new(budget: Arc<Budget>, notify: Arc<Notify>) -> Self {
        Self {
            budget,
            notify,
            number: None,
            chain: None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.number.is_some()
    }

    pub(super) fn holds_up_a_chain(&self) -> bool {
        self.chain.is_some()
    }

    /// Gives up the place, if the ticket has one.
    pub fn withdraw(&mut self) {
        if self.is_waiting() {
            let budget = self.budget.clone();
            self.leave(&mut budget.arbiter.lock());
        }
    }

    pub(super) async fn notified(&self) {
        let _ = timeout(RETRY_PERIOD, self.notify.notified()).await;
    }

    /// Returns true if `ask` is granted, and otherwise keeps it among the waiters.
    pub(super) fn present(&mut self, arbiter: &mut Arbiter, ask: Ask) -> Result<bool, NoRoom> {
        if arbiter.try_grant(&ask, self.number) {
            self.leave(arbiter);
            return Ok(true);
        }
        let lineage = match &ask.start {
            Some(claim) => Some(&claim.lineage).filter(|it| it.is_call()),
            None => (arbiter.ledger.holding(ask.id).run.as_ref()).map(|it| &it.claim.lineage),
        };
        self.chain = lineage.map(|it| it.wait());
        let number = *self.number.get_or_insert_with(|| arbiter.next_number());
        let Some(waiter) = arbiter.waiters.get_mut(&number) else {
            let waiter = Waiter {
                since: Instant::now(),
                notify: self.notify.clone(),
                standing: Standing::default(),
                ahead_bytes: 0,
                short_since: None,
                ask,
            };
            arbiter.waiters.insert(number, waiter);
            self.budget.review(arbiter);
            return Ok(false);
        };
        let has_changed = waiter.ask.bytes != ask.bytes;
        waiter.ask = ask;
        if self.chain.is_some() && arbiter.is_hopeless(number) {
            self.leave(arbiter);
            return Err(NoRoom::Now);
        }
        if has_changed {
            self.budget.review(arbiter);
        }
        Ok(false)
    }

    fn leave(&mut self, arbiter: &mut Arbiter) {
        self.chain = None;
        if let Some(number) = self.number.take() {
            arbiter.waiters.remove(&number);
            self.budget.review(arbiter);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.withdraw();
    }
}
