//! The wait for an instance that has answered, and is not yet fit for another request.

use std::pin::pin;
use std::sync::Weak;
use std::time::Duration;

use fcfaas_memory::budget::{Claim, Reservation};
use fcfaas_model::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{REST, Worker};
use crate::guest::Aftermath;
use crate::hooks::Permit;
use crate::instance::{Answered, Warm};

/// What is left of a request that has been answered.
pub(super) struct Finished {
    pub caller: Option<String>,
    pub permit: Option<Box<dyn Permit>>,
    pub reservation: Weak<Reservation>,
    pub claim: Option<Claim>,
}

impl Worker {
    /// The slot is free meanwhile, unless the function's own code runs for longer than a new
    /// instance takes to start. As on Lambda, a request that works on counts as running and as usage.
    pub(super) async fn settle(
        &mut self,
        answered: Answered,
        mut finished: Finished,
    ) -> Result<Option<Warm>> {
        let (aftermath, began) = (Mutex::default(), Instant::now());
        let mut settling = pin!(answered.settle(&aftermath));
        let lineage = finished.claim.as_ref().map(|it| &it.lineage);
        let waited = || lineage.map(|it| it.waited_itself()).unwrap_or_default();
        let (waited_before, mut worked, mut is_held) = (waited(), Duration::ZERO, false);
        let settled = loop {
            self.rest.as_mut().reset(Instant::now() + REST);
            tokio::select! {
                biased;
                settled = &mut settling => break settled,
                () = &mut self.rest => {}
            }
            let doing = *aftermath.lock();
            if doing == Aftermath::Request {
                worked = began.elapsed().saturating_sub(waited() - waited_before);
            }
            if !is_held && doing != Aftermath::Rewind && began.elapsed() > self.pool.start_cost() {
                is_held = true;
                let claim = finished.claim.as_ref();
                (self.pool).hold(self.slot, &mut self.orders, &mut self.backlog, claim);
            }
            if let Some(permit) = &mut finished.permit {
                permit.set_counted(is_held && doing == Aftermath::Request);
            }
        };
        drop(finished.permit);
        if !worked.is_zero() {
            (self.pool.shared.usage).count(&self.pool.deployment.workload, 0, worked);
        }
        if is_held {
            (self.pool).release(self.slot, finished.caller, finished.reservation);
        }
        settled
    }
}
