//! The host's memory budget: the memory in use, the memory reserved, and the waiters for more.
//!
//! Shared memory (the daemon's heap and its tmpfs) is read from the kernel. Each guest has a
//! [`Reservation`] that follows what it holds. A running request also has a [`Claim`] on the most
//! that it may need, and the budget grants only what leaves every claim a way to be met.

mod arbiter;
mod claim;
mod ledger;
mod lineage;
mod reservation;
#[cfg(test)]
mod tests;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use arbiter::Arbiter;
pub use claim::{Claim, Owner};
pub use ledger::Accounts;
pub use lineage::{Appetite, Call, Lineage};
use parking_lot::Mutex;
pub use reservation::Reservation;
pub use ticket::{RETRY_PERIOD, Ticket};
use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("the host's memory budget is spent on running functions; retry later")]
    Now,
    #[error(
        "an instance needs {} MiB, and the host's whole budget is {} MiB; \
         lower the function's memory, or raise memory_budget_mib",
        .needed >> 20, .budget >> 20
    )]
    Ever { needed: u64, budget: u64 },
}

pub struct Budget {
    pub total_bytes: u64,
    /// How long a request that has not begun may wait for room.
    pub patience: Duration,
    /// Wakes the governor, which applies the memory policy.
    pub attention: Notify,
    arbiter: Mutex<Arbiter>,
    /// Every request reads this, so it is outside the lock.
    has_waiters: AtomicBool,
    last_id: AtomicU64,
    shared_gauge: Box<dyn Fn() -> u64 + Send + Sync>,
}

impl Budget {
    pub fn new(
        total_bytes: u64,
        patience: Duration,
        shared_gauge: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Arc<Self> {
        let mut arbiter = Arbiter::default();
        arbiter.patience = patience;
        arbiter.ledger.accounts.budget_bytes = total_bytes;
        arbiter.ledger.accounts.shared_bytes = shared_gauge();
        Arc::new(Self {
            arbiter: Mutex::new(arbiter),
            has_waiters: AtomicBool::new(false),
            last_id: AtomicU64::new(0),
            shared_gauge: Box::new(shared_gauge),
            attention: Notify::new(),
            total_bytes,
            patience,
        })
    }

    /// Measures the shared memory again, and returns the accounts.
    pub fn audit(&self) -> Accounts {
        self.measure_shared();
        let mut arbiter = self.arbiter.lock();
        arbiter.review();
        arbiter.ledger.accounts
    }

    /// The accounts as last measured.
    pub fn accounts(&self) -> Accounts {
        self.arbiter.lock().ledger.accounts
    }

    /// How much running requests can grow before they use memory that is kept back.
    pub fn slack_bytes(&self) -> u64 {
        self.arbiter.lock().ledger.slack()
    }

    /// The most that a claim counts for.
    pub fn largest_claim(&self) -> u64 {
        self.arbiter.lock().ledger.largest_claim()
    }

    /// The [ids](Reservation::id) of the reservations in which requests run.
    pub fn running_ids(&self) -> Vec<u64> {
        self.arbiter.lock().ledger.running_ids()
    }

    pub fn has_waiters(&self) -> bool {
        self.has_waiters.load(Relaxed)
    }

    /// Refuses an amount that no wait could make room for.
    pub fn check_fits(&self, needed: u64) -> Result<(), NoRoom> {
        let budget = self.total_bytes;
        match needed <= budget {
            true => Ok(()),
            false => Err(NoRoom::Ever { needed, budget }),
        }
    }

    /// Notes how much of the shared memory holds snapshots that the policy could free.
    pub fn set_cached_bytes(&self, bytes: u64) {
        self.arbiter.lock().ledger.cached_bytes = bytes;
    }

    /// Notes how much of the shared memory holds the bodies of requests and responses.
    pub fn set_body_bytes(&self, bytes: u64) {
        self.arbiter.lock().ledger.body_bytes = bytes;
    }

    /// Keeps other functions' new requests out of `bytes`, for `owner`'s reserved concurrency.
    pub fn set_aside(&self, owner: &Owner, bytes: u64) {
        self.arbiter.lock().ledger.set_aside(owner, bytes);
    }

    /// Makes an empty reservation.
    pub fn open(self: &Arc<Self>) -> Arc<Reservation> {
        let id = self.last_id.fetch_add(1, Relaxed);
        Arc::new(Reservation::new(self.clone(), id))
    }

    /// Makes a ticket that wakes `notify` when its ask may succeed.
    pub fn ticket(self: &Arc<Self>, notify: Arc<Notify>) -> Ticket {
        Ticket::new(self.clone(), notify)
    }

    /// Reserves `bytes` for work that runs no function's code.
    pub async fn reserve(self: &Arc<Self>, bytes: u64) -> Result<Arc<Reservation>, NoRoom> {
        let reservation = self.open();
        reservation.grow_to(bytes).await?;
        Ok(reservation)
    }

    /// Like [`Self::reserve`], for background work: only if the memory is free and not wanted.
    pub fn reserve_if_free(self: &Arc<Self>, bytes: u64) -> Option<Arc<Reservation>> {
        let (reservation, mut ticket) = (self.open(), self.ticket(Arc::default()));
        reservation.is_optional.store(true, Relaxed);
        (reservation.try_grow_to(bytes, &mut ticket) == Ok(true)).then_some(reservation)
    }

    /// Waits until a function's code may run, in a new reservation of `bytes`.
    pub async fn admit(
        self: &Arc<Self>,
        claim: Claim,
        bytes: u64,
    ) -> Result<Arc<Reservation>, NoRoom> {
        let reservation = self.open();
        reservation.wait_for(bytes, Some(claim)).await?;
        Ok(reservation)
    }

    /// Like [`Self::admit`], for background work: only if nobody waits for memory.
    pub fn admit_if_free(self: &Arc<Self>, claim: &Claim, bytes: u64) -> Option<Arc<Reservation>> {
        let (reservation, mut ticket) = (self.open(), self.ticket(Arc::default()));
        reservation.is_optional.store(true, Relaxed);
        (!self.has_waiters() && reservation.try_begin(claim, bytes, &mut ticket) == Ok(true))
            .then_some(reservation)
    }

    fn measure_shared(&self) {
        let shared_bytes = (self.shared_gauge)();
        self.arbiter.lock().ledger.accounts.shared_bytes = shared_bytes;
    }

    /// Call after any change that may let a waiter go on.
    fn review(&self, arbiter: &mut Arbiter) {
        let has_waiters = !arbiter.waiters.is_empty();
        if self.has_waiters.swap(has_waiters, Relaxed) || has_waiters {
            arbiter.review();
            let accounts = &arbiter.ledger.accounts;
            if accounts.wanted_bytes > accounts.free_bytes() {
                self.attention.notify_one();
            }
        }
    }
}
