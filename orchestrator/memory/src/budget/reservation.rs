//! One holder's share of the budget.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::arbiter::Ask;
use super::claim::{Claim, Owner};
use super::ledger::{Holding, Id};
use super::lineage::Lineage;
use super::{Budget, NoRoom, Ticket};

/// Borrowing may pass the budget by this fraction of it. A request that grows can leave nothing
/// free, and an instance with state could then only be dropped.
const OVERDRAFT_DIVISOR: u64 = 16;
const LEAST_OVERDRAFT_BYTES: u64 = 16 << 20;

/// A share of the budget, given back when this is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    id: Id,
    owner: OnceLock<Owner>,
    // Copies of the ledger's figures, which can be read without its lock.
    bytes: AtomicU64,
    is_running: AtomicBool,
    is_leaving: AtomicBool,
    /// Set for background work, which fails rather than wait for memory.
    pub(super) is_optional: AtomicBool,
    waited: Mutex<Duration>,
}

impl Reservation {
    pub(super) fn new(budget: Arc<Budget>, id: Id) -> Self {
        Self {
            budget,
            id,
            owner: OnceLock::new(),
            bytes: AtomicU64::new(0),
            is_running: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            is_optional: AtomicBool::new(false),
            waited: Mutex::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// The function whose guest uses this memory.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner.get()
    }

    /// Names the owner of a guest in which no request runs yet.
    pub fn assign_to(&self, owner: &Owner) {
        self.owner.get_or_init(|| owner.clone());
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Whether a request runs in this memory.
    pub fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// The claim of the request that runs in this memory.
    pub fn claim(&self) -> Option<Claim> {
        let arbiter = self.budget.arbiter.lock();
        let run = arbiter.ledger.holding(self.id).run.as_ref();
        run.map(|it| it.claim.clone())
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.claim().map(|it| it.lineage)
    }

    /// Whether other requests may be waiting for the one in this memory to end.
    pub fn is_first_to_grow(&self) -> bool {
        (self.claim()).is_some_and(|it| self.budget.arbiter.lock().leads(&it))
    }

    /// Gives the memory back to a request that still runs in it, after another was admitted.
    pub fn hand_back(&self, claim: &Claim) {
        self.change(|holding| {
            holding
                .run
                .iter_mut()
                .for_each(|it| it.claim = claim.clone())
        });
    }

    /// Admits a request to run in this memory, which grows to `bytes`. If the request must wait,
    /// this returns false, and `ticket` is notified when to try again.
    pub fn try_begin(
        &self,
        claim: &Claim,
        bytes: u64,
        ticket: &mut Ticket,
    ) -> Result<bool, NoRoom> {
        self.ask(bytes, Some(claim.clone()), ticket)
    }

    /// Grows to at least `bytes`. If it must wait, this returns false, and `ticket` is notified
    /// when to try again.
    pub fn try_grow_to(&self, bytes: u64, ticket: &mut Ticket) -> Result<bool, NoRoom> {
        self.ask(bytes, None, ticket)
    }

    fn ask(&self, bytes: u64, start: Option<Claim>, ticket: &mut Ticket) -> Result<bool, NoRoom> {
        start.iter().for_each(|claim| self.assign_to(&claim.owner));
        let (id, mut arbiter) = (self.id, self.budget.arbiter.lock());
        let outcome = ticket.present(&mut arbiter, Ask { id, bytes, start });
        self.copy_figures(arbiter.ledger.holding(id));
        outcome
    }

    /// Waits until the reservation is at least `bytes`. A running request waits for as long as
    /// there is hope, and other work for the budget's patience.
    pub async fn grow_to(&self, bytes: u64) -> Result<(), NoRoom> {
        match bytes <= self.bytes() {
            true => Ok(()),
            false => self.wait_for(bytes, None).await,
        }
    }

    pub(super) async fn wait_for(&self, bytes: u64, start: Option<Claim>) -> Result<(), NoRoom> {
        self.budget.check_fits(bytes)?;
        let (mut ticket, began) = (self.budget.ticket(Arc::default()), Instant::now());
        while !self.ask(bytes, start.clone(), &mut ticket)? {
            let is_overdue = !ticket.holds_up_a_chain() && began.elapsed() >= self.budget.patience;
            if is_overdue || self.is_optional.load(Relaxed) {
                return Err(NoRoom::Now);
            }
            ticket.notified().await;
        }
        *self.waited.lock() += began.elapsed();
        Ok(())
    }

    /// For brief work that frees more than it takes, and so goes before any waiter. Grows by
    /// `bytes` if they are nearly free, and marks the reservation as [freeing](Self::mark_freeing).
    pub fn borrow(&self, bytes: u64) -> bool {
        let mut arbiter = self.budget.arbiter.lock();
        let (accounts, total) = (arbiter.ledger.accounts, self.budget.total_bytes);
        let overdraft = (total / OVERDRAFT_DIVISOR).max(LEAST_OVERDRAFT_BYTES);
        let fits = accounts.shared_bytes + accounts.charged_bytes + bytes <= total + overdraft;
        if fits {
            arbiter.ledger.change(self.id, |holding| {
                (holding.bytes, holding.is_leaving) = (holding.bytes + bytes, true);
                self.copy_figures(holding);
            });
        }
        fits
    }

    /// Moves the request that runs in `other` to this reservation.
    pub fn take_over(&self, other: &Self) {
        other.owner().inspect(|owner| self.assign_to(owner));
        self.allow_waiting();
        let ledger = &mut self.budget.arbiter.lock().ledger;
        let run = ledger.change(other.id, |holding| holding.run.take());
        ledger.change(self.id, |holding| holding.run = run.or(holding.run.take()));
        other.copy_figures(ledger.holding(other.id));
        self.copy_figures(ledger.holding(self.id));
    }

    /// Counts the memory as an idle instance's, which the policy can free.
    pub fn end_run(&self) {
        if self.is_running() {
            self.change(|holding| holding.run = None);
        }
    }

    /// Lets a reservation that was made for background work wait for memory from now on.
    pub fn allow_waiting(&self) {
        self.is_optional.store(false, Relaxed);
    }

    /// The time spent in [`Self::grow_to`] since the last call.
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
        self.budget.measure_shared();
        self.change(|holding| holding.bytes = bytes);
    }

    /// Tells the policy that this memory will soon be free, so that it frees nothing else instead.
    /// The start of a request undoes the mark.
    pub fn mark_freeing(&self) {
        self.change(|holding| holding.is_leaving = true);
    }

    /// Undoes [`Self::mark_freeing`].
    pub fn unmark_freeing(&self) {
        if self.is_leaving() {
            self.change(|holding| holding.is_leaving = false);
        }
    }

    fn change(&self, edit: impl FnOnce(&mut Holding)) {
        let mut arbiter = self.budget.arbiter.lock();
        arbiter.ledger.change(self.id, edit);
        self.copy_figures(arbiter.ledger.holding(self.id));
        self.budget.review(&mut arbiter);
    }

    fn copy_figures(&self, holding: &Holding) {
        self.bytes.store(holding.bytes, Relaxed);
        self.is_running.store(holding.run.is_some(), Relaxed);
        self.is_leaving.store(holding.is_leaving, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes() > 0 || self.is_running() {
            self.budget.measure_shared();
            self.change(|holding| *holding = Holding::default());
        }
    }
}
