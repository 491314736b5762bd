//! The host's memory budget: the memory in use, the memory reserved, and the waiters for more.
//!
//! Shared memory (the daemon's heap and its tmpfs) is read from the kernel. Each guest has a
//! [`Reservation`] for the most that it could use while it runs, or for its actual use while idle.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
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

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Accounts {
    pub budget_bytes: u64,
    /// The daemon and the files that it keeps in memory.
    pub shared_bytes: u64,
    /// Held by guests, or reserved for them.
    pub charged_bytes: u64,
    /// The part of `charged_bytes` that is about to be freed.
    pub leaving_bytes: u64,
    /// The memory that waiting requests need.
    pub wanted_bytes: u64,
    /// The part of `wanted_bytes` that the first waiter needs.
    #[serde(skip)]
    pub wanted_first_bytes: u64,
}

pub struct Budget {
    accounts: Mutex<Accounts>,
    /// The number of waiters. Every request reads it, so it is outside the lock.
    waiters: AtomicUsize,
    measure_shared: Box<dyn Fn() -> u64 + Send + Sync>,
    /// How long a request may wait for room.
    pub patience: Duration,
    /// Waiters take turns, so that small reservations cannot starve a large reservation.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
    /// Wakes the governor, which applies the memory policy.
    pub attention: Notify,
}

/// A share of the budget, given back when this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    // `bytes` and `is_leaving` change only under the budget's lock.
    bytes: AtomicU64,
    is_leaving: AtomicBool,
    /// Set for background work, which fails rather than wait for memory.
    is_optional: AtomicBool,
    opened: Instant,
    waited: Mutex<Duration>,
}

/// Adds a waiter's bytes to `wanted_bytes` until dropped, even if the waiter gives up.
struct Want<'a>(&'a Budget, u64);

impl Budget {
    pub fn new(
        budget_bytes: u64,
        patience: Duration,
        measure_shared: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            accounts: Mutex::new(Accounts {
                budget_bytes,
                shared_bytes: measure_shared(),
                ..Accounts::default()
            }),
            waiters: AtomicUsize::new(0),
            measure_shared: Box::new(measure_shared),
            turn: tokio::sync::Mutex::default(),
            freed: Notify::new(),
            attention: Notify::new(),
            patience,
        })
    }

    /// Measures the shared memory again, and returns the accounts.
    pub fn audit(&self) -> Accounts {
        let shared_bytes = (self.measure_shared)();
        let mut accounts = self.accounts.lock();
        accounts.shared_bytes = shared_bytes;
        self.freed.notify_waiters();
        *accounts
    }

    pub fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }

    /// Makes an empty reservation.
    pub fn open(self: &Arc<Self>) -> Arc<Reservation> {
        Arc::new(Reservation {
            budget: self.clone(),
            bytes: AtomicU64::new(0),
            is_leaving: AtomicBool::new(false),
            is_optional: AtomicBool::new(false),
            opened: Instant::now(),
            waited: Mutex::default(),
        })
    }

    /// Reserves `bytes`, after any earlier waiters.
    pub async fn reserve(self: &Arc<Self>, bytes: u64) -> Result<Arc<Reservation>, NoRoom> {
        let reservation = self.open();
        reservation.grow_to(bytes).await?;
        Ok(reservation)
    }

    /// For background work: reserves `bytes` only if they are free and nobody waits for memory.
    pub fn reserve_if_free(self: &Arc<Self>, bytes: u64) -> Option<Arc<Reservation>> {
        let reservation = self.open();
        reservation.is_optional.store(true, Relaxed);
        (!self.has_waiters() && reservation.try_grow_to(bytes)).then_some(reservation)
    }

    /// For brief work that frees more than it takes, and so goes before any waiter.
    pub fn borrow(self: &Arc<Self>, bytes: u64) -> Option<Arc<Reservation>> {
        let reservation = self.open();
        let is_granted = reservation.try_grow_to(bytes);
        reservation.mark_freeing();
        is_granted.then_some(reservation)
    }
}

impl Reservation {
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Waits in turn until the reservation is at least `bytes`.
    pub async fn grow_to(&self, bytes: u64) -> Result<(), NoRoom> {
        self.wait_for(bytes, true, Instant::now()).await
    }

    /// Like [`Self::grow_to`], but the time limit counts from when the reservation was opened.
    pub async fn grow_since_opened_to(&self, bytes: u64) -> Result<(), NoRoom> {
        self.wait_for(bytes, true, self.opened).await
    }

    /// Like [`Self::grow_to`], but skips the queue, for work that holds memory that waiters need.
    pub async fn grow_out_of_turn_to(&self, bytes: u64) -> Result<(), NoRoom> {
        self.wait_for(bytes, false, Instant::now()).await
    }

    /// Grows in turn if empty. Otherwise skips the queue, as waiters may need the memory it holds.
    pub async fn grow_further_to(&self, bytes: u64) -> Result<(), NoRoom> {
        self.wait_for(bytes, self.bytes() == 0, Instant::now())
            .await
    }

    /// Lets a reservation from [`Budget::reserve_if_free`] wait for memory from now on.
    pub fn allow_waiting(&self) {
        self.is_optional.store(false, Relaxed);
    }

    async fn wait_for(&self, bytes: u64, takes_turns: bool, since: Instant) -> Result<(), NoRoom> {
        self.unmark_freeing();
        let (budget, is_optional) = (&*self.budget, self.is_optional.load(Relaxed));
        let more = bytes.saturating_sub(self.bytes());
        let is_first = !(takes_turns || is_optional) || !budget.has_waiters();
        if more == 0 || is_first && self.try_grow_to(bytes) {
            return Ok(());
        }
        if is_optional {
            return Err(NoRoom::Now);
        }
        let whole = budget.accounts.lock().budget_bytes;
        if bytes > whole {
            let (needed, budget) = (bytes, whole);
            return Err(NoRoom::Ever { needed, budget });
        }
        let _want = Want::new(budget, more);
        let wait = async {
            let _turn = OptionFuture::from(takes_turns.then(|| budget.turn.lock())).await;
            loop {
                let freed = pin!(budget.freed.notified());
                if self.try_grow_to(bytes) {
                    return;
                }
                budget.accounts.lock().wanted_first_bytes = more;
                budget.attention.notify_one();
                freed.await;
            }
        };
        let began = Instant::now();
        let patience = budget.patience.saturating_sub(since.elapsed());
        let outcome = tokio::time::timeout(patience, wait).await;
        *self.waited.lock() += began.elapsed();
        outcome.map_err(|_| NoRoom::Now)
    }

    /// The time spent waiting for memory since the last call.
    pub fn take_waited(&self) -> Duration {
        std::mem::take(&mut self.waited.lock())
    }

    pub fn shrink_to(&self, bytes: u64) {
        if bytes < self.bytes() {
            self.settle_at(bytes);
        }
    }

    /// Sets the reservation to `bytes`, the memory that its guest is known to hold.
    pub fn settle_at(&self, bytes: u64) {
        // Reserved memory may have become shared files, which must be counted before it is freed.
        let shared_bytes = (self.budget.measure_shared)();
        let mut accounts = self.budget.accounts.lock();
        accounts.shared_bytes = shared_bytes;
        self.set(&mut accounts, bytes, self.is_leaving.load(Relaxed));
        self.budget.freed.notify_waiters();
        if accounts.wanted_bytes > 0 {
            self.budget.attention.notify_one();
        }
    }

    /// Tells the policy that this memory will soon be free, so that it frees nothing else instead.
    /// Growing the reservation undoes the mark.
    pub fn mark_freeing(&self) {
        let mut accounts = self.budget.accounts.lock();
        self.set(&mut accounts, self.bytes(), true);
    }

    /// Undoes [`Self::mark_freeing`].
    pub fn unmark_freeing(&self) {
        if self.is_leaving.load(Relaxed) {
            self.try_grow_to(0);
        }
    }

    fn try_grow_to(&self, bytes: u64) -> bool {
        let mut accounts = self.budget.accounts.lock();
        let more = bytes.saturating_sub(self.bytes());
        let used = accounts.shared_bytes + accounts.charged_bytes;
        let fits = more == 0 || used + more <= accounts.budget_bytes;
        let granted = if fits { more } else { 0 };
        self.set(&mut accounts, self.bytes() + granted, false);
        fits
    }

    fn set(&self, accounts: &mut Accounts, bytes: u64, is_leaving: bool) {
        let before = self.bytes.swap(bytes, Relaxed);
        let was_leaving = self.is_leaving.swap(is_leaving, Relaxed);
        accounts.charged_bytes = accounts.charged_bytes - before + bytes;
        accounts.leaving_bytes -= if was_leaving { before } else { 0 };
        accounts.leaving_bytes += if is_leaving { bytes } else { 0 };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes() > 0 {
            self.settle_at(0);
        }
    }
}

impl<'a> Want<'a> {
    fn new(budget: &'a Budget, bytes: u64) -> Self {
        budget.accounts.lock().wanted_bytes += bytes;
        budget.waiters.fetch_add(1, Relaxed);
        Self(budget, bytes)
    }
}

impl Drop for Want<'_> {
    fn drop(&mut self) {
        let mut accounts = self.0.accounts.lock();
        accounts.wanted_bytes -= self.1;
        self.0.waiters.fetch_sub(1, Relaxed);
        // The next waiter sets this again when it finds no room.
        accounts.wanted_first_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn budget(patience: Duration) -> Arc<Budget> {
        Budget::new(100, patience, || 10)
    }

    #[tokio::test]
    async fn waiters_are_served_in_order_and_before_spare_work() {
        let budget = budget(Duration::from_secs(60));
        let running = budget.reserve(60).await.unwrap();
        let mut large = pin!(budget.reserve(70));
        let mut small = pin!(budget.reserve(30));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(small.as_mut().now_or_never().is_none());
        let accounts = budget.audit();
        assert_eq!(
            (accounts.wanted_bytes, accounts.wanted_first_bytes),
            (100, 70)
        );
        running.grow_out_of_turn_to(61).await.unwrap();
        assert!(budget.reserve_if_free(1).is_none());
        assert!(budget.borrow(29).is_some() && budget.borrow(30).is_none());

        running.settle_at(5);
        let large = large.await.unwrap();
        assert!(small.as_mut().now_or_never().is_none());
        drop(large);
        let _small = small.await.unwrap();
        let accounts = budget.audit();
        assert_eq!((accounts.charged_bytes, accounts.wanted_bytes), (35, 0));
    }

    #[tokio::test]
    async fn a_spare_reservation_never_waits_and_a_waiting_one_is_not_leaving() {
        let budget = budget(Duration::from_secs(60));
        let spare = budget.reserve_if_free(40).unwrap();
        let mut first = pin!(budget.reserve(70));
        assert!(first.as_mut().now_or_never().is_none());
        let refusal = spare.grow_out_of_turn_to(41).now_or_never();
        assert_eq!(refusal, Some(Err(NoRoom::Now)));

        spare.allow_waiting();
        spare.mark_freeing();
        let mut second = pin!(spare.grow_to(41));
        assert!(second.as_mut().now_or_never().is_none());
        assert_eq!(budget.audit().leaving_bytes, 0);
    }

    #[test]
    fn a_request_within_its_reservation_needs_no_lock() {
        let budget = budget(Duration::ZERO);
        let reservation = budget.reserve_if_free(40).unwrap();
        let _locked = budget.accounts.lock();
        assert_eq!(reservation.grow_to(40).now_or_never(), Some(Ok(())));
        assert!(!budget.has_waiters());
    }

    #[tokio::test]
    async fn a_refusal_leaves_the_accounts_as_they_were() {
        let budget = budget(Duration::from_millis(1));
        let reservation = budget.reserve(40).await.unwrap();
        reservation.mark_freeing();
        assert_eq!(budget.audit().leaving_bytes, 40);
        assert_eq!(reservation.grow_to(91).await, Err(NoRoom::Now));
        let never = reservation.grow_to(101).await;
        assert!(matches!(never, Err(NoRoom::Ever { .. })));
        let accounts = budget.audit();
        assert_eq!(accounts.charged_bytes, 40);
        assert_eq!((accounts.leaving_bytes, accounts.wanted_bytes), (0, 0));
    }
}
