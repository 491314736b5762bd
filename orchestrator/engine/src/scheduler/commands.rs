//! A user's commands to a pool's instances: fork, deduplicate and end.

use std::sync::Arc;

use fcfaas_memory::policy::Demand;
use fcfaas_model::error::Rejected;
use fcfaas_model::{Error, Result};
use tokio::sync::oneshot;

use super::admission::{Readiness, SlotId};
use super::{Pool, Slot, SlotCommand, Slots, Starting};

impl Pool {
    /// Whether this instance is here, and has been free at least once.
    pub fn has_instance(&self, instance: &str) -> bool {
        self.slots.lock().holding(instance).is_some()
    }

    /// Starts copies of an instance once its current request has ended, and returns their ids.
    pub async fn fork(self: &Arc<Self>, instance: &str, count: usize) -> Result<Vec<String>> {
        self.deployment.check_forkable()?;
        let (reply, taken) = oneshot::channel();
        {
            let slots = self.slots.lock();
            self.check_room(&slots, count)?;
            if let Some(id) = slots.holding(instance) {
                slots.send(id, SlotCommand::Fork(instance.to_owned(), reply));
            } else {
                drop(reply);
            }
        }
        let ended = |_| Rejected(format!("{instance} has ended"));
        let fork = Arc::new(taken.await.map_err(ended)??.await?);
        let child = |_| -> Starting {
            let (fork, table) = (fork.clone(), self.shared.instances.clone());
            Box::pin(async move { fork.child(&table).await })
        };
        let (mut children, mut failure) = (Vec::new(), None);
        for started in self.adopt((0..count).map(child).collect())? {
            match started.await.map_err(Error::host)? {
                Ok(id) => children.push(id),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            None => Ok(children),
            Some(error) => Err(error.context(format!("{} of {count} started", children.len()))),
        }
    }

    /// Deduplicates the idle instances, and keeps no pooled VM until there is new demand.
    /// Returns how many instances now are deduplicated.
    pub async fn deduplicate_instances(&self) -> usize {
        let mut replies = Vec::new();
        {
            let mut slots = self.slots.lock();
            slots.history.demand = Demand::default();
            for id in slots.admission.free_slots() {
                let (reply, done) = oneshot::channel();
                slots.send(id, SlotCommand::Deduplicate(Some(reply)));
                replies.push(done);
            }
        }
        let _ = self.drop_pooled(|_| true).await;
        let mut deduplicated = 0;
        for done in replies {
            deduplicated += usize::from(done.await.is_ok());
        }
        deduplicated
    }

    /// Begins to end the instances that have no request. Pooled VMs stay.
    pub fn end_idle_instances(&self) {
        let free = Vec::from_iter(self.slots.lock().admission.free_slots());
        for id in free {
            self.order(id, Readiness::Deduplicated, SlotCommand::End);
        }
    }

    pub async fn deduplicate_snapshot(self: &Arc<Self>) {
        self.note_change();
        if let Some(snapshot) = self.deployment.snapshot() {
            snapshot.deduplicate().await;
        }
    }
}

impl Slots {
    fn holding(&self, instance: &str) -> Option<SlotId> {
        let holds = |slot: &Slot| slot.summary.as_ref().is_some_and(|it| it.id == instance);
        self.entries
            .iter()
            .find_map(|(&id, slot)| holds(slot).then_some(id))
    }
}
