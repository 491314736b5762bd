//! Instances that are started ahead of requests: pooled VMs, and warm ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fcfaas_memory::policy::{Instance, State};

use super::admission::Readiness;
use super::{Order, Pool};
use crate::deployment::Source;
use crate::instance::{Pooled, Warm};
use crate::start::Start;
use fcfaas_memory::budget::Charge;

/// After a start that nobody asked for has failed, how long until the next is tried.
const BACK_OFF: Duration = Duration::from_secs(10);
/// The policy numbers slots and pooled VMs together.
const FIRST_NUMBER: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct Spares {
    /// Oldest first.
    vms: Vec<Spare>,
    made: u64,
    failed: Option<Instant>,
}

struct Spare {
    number: u64,
    made: Instant,
    /// `None` while it loads.
    vm: Option<Pooled>,
}

impl Spares {
    pub fn survey(&self) -> Vec<Instance> {
        let describe = |spare: &Spare| Instance {
            id: spare.number,
            state: State::Pooled,
            unused_for: spare.made.elapsed(),
            bytes: spare.vm.as_ref().map_or(0, |vm| vm.charge.bytes()),
            has_state: false,
            can_deduplicate: false,
        };
        self.vms.iter().map(describe).collect()
    }

    fn take(&mut self) -> Option<Pooled> {
        let ready = self.vms.iter().position(|spare| spare.vm.is_some())?;
        self.vms.remove(ready).vm
    }
}

impl Pool {
    /// A pooled VM if there is one, or else a start on demand.
    pub(super) async fn new_instance(&self) -> Result<(Warm, Start)> {
        self.count_need();
        let spare = self.spares.lock().take();
        if let Some(spare) = spare {
            spare
                .charge
                .grow_to(self.deployment.running_bytes())
                .await?;
            match spare.resume().await {
                Ok(warm) => return Ok((warm, Start::Pooled)),
                Err(error) => self.warn("dropping a pooled VM", &error),
            }
        }
        Warm::start(&self.deployment, &self.roster, self.ledger().open()).await
    }

    pub(super) fn add_spare(self: &Arc<Self>) {
        let can_clone = self.deployment.workshop.launcher.clones_functions();
        let Some(charge) = can_clone.then(|| self.room_for_a_spare()).flatten() else {
            return;
        };
        let mut spares = self.spares.lock();
        let number = FIRST_NUMBER + spares.made;
        spares.made += 1;
        spares.vms.push(Spare {
            number,
            made: Instant::now(),
            vm: None,
        });
        self.workers.spawn(self.clone().fill(number, charge));
    }

    async fn fill(self: Arc<Self>, number: u64, charge: Arc<Charge>) {
        let load = async {
            let (Source::Snapshot(snapshot), _) = self.deployment.source(&charge).await? else {
                bail!("there is no snapshot");
            };
            snapshot.merge().await;
            if !snapshot.is_merged() {
                // It would hold the function's diff privately. The policy will ask again.
                return Ok(None);
            }
            let pooled = Pooled::load(&self.deployment, snapshot, &self.roster, charge);
            pooled.await.map(Some)
        };
        let loaded = load.await.map_err(|error| self.back_off(&error));
        let mut loaded = loaded.ok().flatten();
        {
            let mut spares = self.spares.lock();
            match spares.vms.iter_mut().find(|spare| spare.number == number) {
                Some(place) if loaded.is_some() && !self.is_retired() => place.vm = loaded.take(),
                _ => spares.vms.retain(|spare| spare.number != number),
            }
        }
        if let Some(unwanted) = loaded {
            unwanted.end().await;
        }
    }

    /// Ends the chosen pooled VMs. The task lasts until they have gone.
    pub(super) fn drop_spares(
        &self,
        is_chosen: impl Fn(u64) -> bool,
    ) -> tokio::task::JoinHandle<()> {
        let mut spares = self.spares.lock();
        let chosen = spares.vms.extract_if(.., |spare| is_chosen(spare.number));
        let chosen: Vec<_> = chosen.filter_map(|spare| spare.vm).collect();
        chosen.iter().for_each(|vm| vm.charge.leave());
        self.workers.spawn(async {
            for vm in chosen {
                vm.end().await;
            }
        })
    }

    pub(super) fn add_warm(self: &Arc<Self>) {
        let (Some(charge), pool) = (self.room_for_a_spare(), self.clone()) else {
            return;
        };
        if let Some(id) = self.sleeper_with_state() {
            return self.order(id, Readiness::Settling, Order::Wake(charge));
        }
        let start = async move {
            let started = async {
                let (warm, _) = Warm::start(&pool.deployment, &pool.roster, charge).await?;
                warm.finish_init().await
            };
            started.await.inspect_err(|error| pool.back_off(error))
        };
        // With no free slot there is nothing to do, and nobody waits for the outcome.
        let _ = self.adopt(vec![Box::pin(start)]);
    }

    fn room_for_a_spare(&self) -> Option<Arc<Charge>> {
        let failed = self.spares.lock().failed;
        if self.is_retired() || failed.is_some_and(|failed| failed.elapsed() < BACK_OFF) {
            return None;
        }
        let bytes = match self.deployment.snapshot() {
            Some(snapshot) => snapshot.loading_bytes(0),
            None => self.deployment.running_bytes(),
        };
        self.ledger().reserve_spare(bytes)
    }

    fn back_off(&self, error: &anyhow::Error) {
        self.warn("cannot start an instance ahead of time", error);
        self.spares.lock().failed = Some(Instant::now());
    }

    fn warn(&self, what: &str, error: &anyhow::Error) {
        tracing::warn!(
            function = %self.deployment.workload.name(),
            "{what}: {error:#}"
        );
    }
}
