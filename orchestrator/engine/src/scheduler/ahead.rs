//! Instances that are started ahead of requests: pooled VMs, and warm instances.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_memory::budget::Reservation;
use fcfaas_memory::policy::{Instance, State};
use fcfaas_model::start::Start;
use fcfaas_model::{Error, Result, bail};
use tokio::time::Instant;

use super::admission::Readiness;
use super::placing::Grant;
use super::{Pool, SlotCommand};
use crate::deployment::Source;
use crate::instance::{Pooled, Warm};

/// The pause after a failure to start an instance ahead of requests.
const BACK_OFF: Duration = Duration::from_secs(10);
/// Pooled VMs are numbered from here, as the policy has one range of ids for them and for slots.
const FIRST_NUMBER: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct PooledVms {
    /// Oldest first.
    vms: Vec<PooledVm>,
    made: u64,
    failed: Option<Instant>,
}

struct PooledVm {
    number: u64,
    made: Instant,
    /// `None` while the VM loads.
    vm: Option<Pooled>,
}

impl PooledVms {
    pub fn survey(&self) -> Vec<Instance> {
        let describe = |entry: &PooledVm| Instance {
            id: entry.number,
            state: State::Pooled,
            unused_for: entry.made.elapsed(),
            bytes: entry.vm.as_ref().map_or(0, |vm| vm.reservation.bytes()),
            has_state: false,
            can_deduplicate: false,
        };
        self.vms.iter().map(describe).collect()
    }

    fn take(&mut self) -> Option<Pooled> {
        let ready = self.vms.iter().position(|entry| entry.vm.is_some())?;
        self.vms.remove(ready).vm
    }
}

impl Pool {
    /// Takes a pooled VM if there is one, or else starts an instance.
    pub(super) async fn new_instance(&self, grant: &mut Grant) -> Result<(Warm, Start)> {
        self.count_need();
        let entry = self.pooled.lock().take();
        if let Some(entry) = entry {
            grant.move_to(&entry.reservation);
            entry
                .reservation
                .grow_to(self.deployment.footprint.usual_bytes())
                .await?;
            match entry.take() {
                Ok(warm) => return Ok((warm, Start::Pooled)),
                Err(error) => self.warn("dropping a pooled VM", &error),
            }
        }
        Warm::start(
            &self.deployment,
            &self.shared.instances,
            grant.for_new_guest(),
        )
        .await
    }

    pub(super) fn add_pooled(self: &Arc<Self>) {
        let can_clone = self.deployment.is_cloned();
        let Some(reservation) = can_clone.then(|| self.room_ahead_of_need()).flatten() else {
            return;
        };
        let mut pooled = self.pooled.lock();
        let number = FIRST_NUMBER + pooled.made;
        pooled.made += 1;
        pooled.vms.push(PooledVm {
            number,
            made: Instant::now(),
            vm: None,
        });
        self.workers.spawn(self.clone().fill(number, reservation));
    }

    async fn fill(self: Arc<Self>, number: u64, reservation: Arc<Reservation>) {
        let load = async {
            let (Source::Snapshot(snapshot), _) = self.deployment.source(&reservation).await?
            else {
                bail!("there is no snapshot");
            };
            snapshot.merge().await;
            if !snapshot.is_merged() {
                // The VM would hold a private copy of the diff. The policy will ask again.
                return Ok(None);
            }
            reservation.end_run();
            let table = &self.shared.instances;
            let pooled = Pooled::load(&self.deployment, snapshot, table, reservation);
            pooled.await.map(Some)
        };
        let loaded = load.await.map_err(|error| self.back_off(&error));
        let mut loaded = loaded.ok().flatten();
        {
            let mut pooled = self.pooled.lock();
            match pooled.vms.iter_mut().find(|entry| entry.number == number) {
                Some(place) if loaded.is_some() && !self.is_retired() => place.vm = loaded.take(),
                _ => pooled.vms.retain(|entry| entry.number != number),
            }
        }
        self.note_change();
        if let Some(unwanted) = loaded {
            unwanted.end().await;
        }
    }

    /// Ends the chosen pooled VMs. The task lasts until they have gone.
    pub(super) fn drop_pooled(
        &self,
        is_chosen: impl Fn(u64) -> bool,
    ) -> tokio::task::JoinHandle<()> {
        let mut pooled = self.pooled.lock();
        let chosen = pooled.vms.extract_if(.., |entry| is_chosen(entry.number));
        let chosen: Vec<_> = chosen.filter_map(|entry| entry.vm).collect();
        chosen.iter().for_each(|vm| vm.reservation.mark_freeing());
        self.workers.spawn(async {
            for vm in chosen {
                vm.end().await;
            }
        })
    }

    pub(super) fn add_warm(self: &Arc<Self>) {
        let (Some(reservation), pool) = (self.room_ahead_of_need(), self.clone()) else {
            return;
        };
        if let Some(id) = self.deduplicated_slot_with_state() {
            return self.order(id, Readiness::Settling, SlotCommand::Wake(reservation));
        }
        let start = async move {
            let started = async {
                let (warm, _) =
                    Warm::start(&pool.deployment, &pool.shared.instances, reservation).await?;
                warm.finish_init().await
            };
            started.await.inspect_err(|error| pool.back_off(error))
        };
        // With no free slot there is nothing to do, and nobody waits for the outcome.
        let _ = self.adopt(vec![Box::pin(start)]);
    }

    fn room_ahead_of_need(&self) -> Option<Arc<Reservation>> {
        let failed = self.pooled.lock().failed;
        if self.is_retired() || failed.is_some_and(|failed| failed.elapsed() < BACK_OFF) {
            return None;
        }
        self.deployment
            .footprint
            .admit_if_free(self.deployment.starting_bytes())
    }

    fn back_off(&self, error: &Error) {
        self.warn("cannot start an instance ahead of time", error);
        self.pooled.lock().failed = Some(Instant::now());
    }

    fn warn(&self, what: &str, error: &Error) {
        let function = self.deployment.workload.name();
        tracing::warn!(%function, "{what}: {error}");
    }
}
