//! The orders that a worker carries out on an idle instance: to deduplicate it, and to fork it.

use std::pin::pin;
use std::time::Duration;

use fcfaas_model::Error;
use fcfaas_model::error::Rejected;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{SlotInstance, Worker};
use crate::scheduler::admission::Readiness;
use crate::scheduler::placing::Grant;
use crate::scheduler::{ForkReply, SlotCommand};

/// The pause after the budget had no room for a deduplication.
const BACK_OFF: Duration = Duration::from_secs(5);

impl Worker {
    /// `reply` is sent once the VMM has ended, and only if the instance is deduplicated.
    pub(super) async fn deduplicate(
        &mut self,
        occupant: SlotInstance,
        reply: Option<oneshot::Sender<()>>,
    ) -> SlotInstance {
        let is_asked_for = reply.is_some();
        let tell = || reply.map(|reply| reply.send(()));
        let mut warm = match occupant {
            SlotInstance::Warm(warm)
                if self.pool.mark(self.slot, Readiness::Deduplicating, None) =>
            {
                warm
            }
            SlotInstance::Deduplicated(_) => {
                tell();
                return occupant;
            }
            // A request that has been assigned meanwhile wins.
            other => return other,
        };
        let shared = self.pool.shared.clone();
        let Some(_turn) = self
            .unless_a_request_comes(shared.deduplications.acquire())
            .await
        else {
            return SlotInstance::Warm(warm);
        };
        let accounts = shared.budget.accounts();
        if accounts.wanted_bytes > accounts.free_bytes() && !is_asked_for && !warm.core.has_state()
        {
            // Requests have come to wait for this memory, which an end frees far sooner.
            self.backlog.push_back(SlotCommand::End);
            return SlotInstance::Warm(warm);
        }
        let Some(room) = warm.reserve_for_freeze().await else {
            warm.reservation.unmark_freeing();
            if self.pool.budget().audit().leaving_bytes == 0 {
                self.deduplicable_from = Instant::now() + BACK_OFF;
            }
            return SlotInstance::Warm(warm);
        };
        let outcome = async {
            let (frozen, encoding) = warm.freeze(room).await?;
            let Some(snapshot) = self.unless_a_request_comes(encoding).await else {
                return Ok(SlotInstance::Warm(frozen.thaw().await?));
            };
            let (idle, guest) = frozen.replace_with(snapshot?);
            self.pool.workers.spawn(async move {
                guest.end().await;
                tell();
            });
            Ok::<_, Error>(SlotInstance::Deduplicated(idle))
        };
        let outcome = outcome.await;
        outcome.unwrap_or_else(|error| self.lose(&format!("{error}")))
    }

    async fn unless_a_request_comes<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let is_request = |order: &SlotCommand| matches!(order, SlotCommand::Run(..));
        while !self.backlog.iter().any(is_request) {
            tokio::select! {
                biased;
                Some(order) = self.orders.recv() => self.backlog.push_back(order),
                done = &mut work => return Some(done),
            }
        }
        None
    }

    pub(super) async fn fork(
        &mut self,
        instance: &str,
        mut occupant: SlotInstance,
        reply: ForkReply,
    ) -> SlotInstance {
        let fork = async {
            let gone = || Error::from(Rejected(format!("{instance} has ended")));
            match &occupant {
                SlotInstance::Warm(warm) if warm.core.id == instance => {}
                SlotInstance::Deduplicated(idle) if idle.core.id == instance => {}
                _ => return Err(gone()),
            }
            // Keeps the memory policy from deduplicating or dropping the instance meanwhile.
            self.pool.mark(self.slot, Readiness::Settling, None);
            let mut grant = match &occupant {
                SlotInstance::Warm(warm) => Grant::InPlace(warm.reservation.clone()),
                _ => Grant::Fresh(self.pool.deployment.footprint.admit(0).await?),
            };
            let runnable = self.make_runnable(&mut occupant, &mut grant).await?;
            let (mut warm, _) = runnable.ok_or_else(gone)?;
            let room = match warm.reserve_for_fork().await {
                Ok(room) => room,
                Err(error) => {
                    occupant = SlotInstance::Warm(warm);
                    return Err(error);
                }
            };
            let (warm, fork) = warm.fork().await?;
            occupant = SlotInstance::Warm(warm);
            Ok(Box::pin(async move {
                let _room = room;
                fork.await
            }) as _)
        };
        let _ = reply.send(fork.await);
        occupant
    }
}
