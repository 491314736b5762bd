//! The task that owns one slot, and the instance in it.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

use super::admission::{Readiness, SlotId};
use super::{Job, Order, Pool};
use crate::deployment::StartKind;
use crate::instance::{Deduplicated, Request, Warm};

pub struct Worker {
    pool: Arc<Pool>,
    slot: SlotId,
    orders: mpsc::UnboundedReceiver<Order>,
}

enum Occupant {
    None,
    Warm(Warm),
    Deduplicated(Deduplicated),
}

enum Event {
    Order(Order),
    IdleTooLong,
    Retired,
    Lost(String),
}

impl Worker {
    pub(super) fn new(
        pool: Arc<Pool>,
        slot: SlotId,
        orders: mpsc::UnboundedReceiver<Order>,
    ) -> Self {
        Self { pool, slot, orders }
    }

    pub async fn run(mut self) {
        let mut occupant = Occupant::None;
        while let Some(event) = self.next_event(&mut occupant).await {
            occupant = match (event, occupant) {
                (Event::Order(Order::Run(job)), occupant) => self.serve(job, occupant).await,
                (Event::Order(Order::Deduplicate(reply)), occupant) => {
                    let occupant = self.deduplicate(occupant).await;
                    let _ = reply.send(matches!(occupant, Occupant::Deduplicated(_)));
                    occupant
                }
                (Event::IdleTooLong, Occupant::Warm(warm)) if warm.can_deduplicate() => {
                    self.deduplicate(Occupant::Warm(warm)).await
                }
                (Event::IdleTooLong | Event::Retired, Occupant::Warm(warm)) => {
                    warm.end().await;
                    Occupant::None
                }
                (Event::IdleTooLong | Event::Retired, _) => Occupant::None,
                (Event::Lost(reason), _) => self.lose(&reason),
            };
        }
    }

    /// `None` once the slot is closed.
    async fn next_event(&mut self, occupant: &mut Occupant) -> Option<Event> {
        let pool = &self.pool;
        let (readiness, patience) = match occupant {
            Occupant::None if pool.close(self.slot) => return None,
            Occupant::None => return self.orders.recv().await.map(Event::Order),
            Occupant::Warm(warm) if warm.can_deduplicate() => (Readiness::Warm, pool.idle),
            Occupant::Warm(_) => (Readiness::Warm, pool.idle + pool.keep),
            Occupant::Deduplicated(_) => (Readiness::Deduplicated, pool.keep),
        };
        pool.mark(self.slot, readiness);
        let lost = async {
            match occupant {
                Occupant::Warm(warm) => warm.watch().await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            // First, so that no request goes to a guest that is known to have died.
            reason = lost => Some(Event::Lost(reason)),
            order = self.orders.recv() => order.map(Event::Order),
            () = pool.retired.cancelled() => Some(Event::Retired),
            () = tokio::time::sleep(patience) => Some(Event::IdleTooLong),
        }
    }

    async fn serve(&self, Job { request, reply }: Job, occupant: Occupant) -> Occupant {
        let outcome = match self.instance_for(&request, occupant).await {
            Ok((warm, start)) => warm.invoke(&request, start).await,
            Err(error) => Err(error),
        };
        // Before the reply, so that a caller's next request finds this slot free.
        self.pool.release(self.slot, request.tenant);
        drop(request.event);
        match outcome {
            Ok((answer, answered)) => {
                let _ = reply.send(Ok(answer));
                match answered.settle().await {
                    Ok(warm) => warm.map_or(Occupant::None, Occupant::Warm),
                    Err(error) => self.lose(&format!("{error:#}")),
                }
            }
            Err(error) => {
                let _ = reply.send(Err(error));
                Occupant::None
            }
        }
    }

    /// The occupant, made fit for `request`; failing that, a new instance.
    async fn instance_for(
        &self,
        request: &Request,
        occupant: Occupant,
    ) -> Result<(Warm, StartKind)> {
        let reused = async {
            let (warm, start) = match occupant {
                Occupant::None => return Ok(None),
                Occupant::Warm(warm) => (warm, StartKind::Warm),
                Occupant::Deduplicated(idle) => (idle.wake().await?, StartKind::Wake),
            };
            anyhow::Ok(Some((warm.clear_for(request).await?, start)))
        };
        match reused.await {
            Ok(Some(reused)) => return Ok(reused),
            Ok(None) => {}
            Err(error) => drop(self.lose(&format!("{error:#}"))),
        }
        Warm::start(&self.pool.deployment, &self.pool.roster).await
    }

    async fn deduplicate(&self, occupant: Occupant) -> Occupant {
        let meanwhile = |warm: &Warm| match warm.has_state() {
            true => Readiness::Deduplicating,
            false => Readiness::LastResort,
        };
        match occupant {
            // A request that has been assigned meanwhile wins.
            Occupant::Warm(warm) if self.pool.mark(self.slot, meanwhile(&warm)) => {
                match warm.deduplicate().await {
                    Ok(idle) => Occupant::Deduplicated(idle),
                    Err(error) => self.lose(&format!("{error:#}")),
                }
            }
            other => other,
        }
    }

    fn lose(&self, reason: &str) -> Occupant {
        let function = &self.pool.deployment.function.name;
        tracing::warn!(function, "dropping an instance: {reason}");
        Occupant::None
    }
}
