//! A jailed VMM with its function's snapshot loaded, whose guest has not run.

use std::sync::Arc;

use anyhow::Result;

use super::{Identity, Warm};
use crate::deployment::Deployment;
use crate::launcher::new_instance_id;
use crate::roster::{Activity, InstanceState, Roster};
use crate::snapshot::{FunctionSnapshot, Paused};
use fcfaas_memory::budget::Charge;

pub struct Pooled {
    identity: Identity,
    vm: Paused,
    pub charge: Arc<Charge>,
}

impl Pooled {
    /// `charge` must cover a running guest, and is then cut to what this one holds.
    pub async fn load(
        deployment: &Arc<Deployment>,
        snapshot: Arc<FunctionSnapshot>,
        roster: &Roster,
        charge: Arc<Charge>,
    ) -> Result<Self> {
        let id = new_instance_id();
        let mut vm = snapshot.load(&id, &charge).await?;
        if let Some(held) = vm.machine.held_gauge()() {
            charge.settle_at(held);
        }
        charge.adopt();
        let identity = Identity::of_clone(id, deployment, &snapshot, roster);
        identity.row.update(|row| {
            row.gauge = Some(vm.machine.gauge());
            row.info.state = InstanceState::Pooled;
            row.info.activity = Activity::Ready;
        });
        Ok(Self {
            identity,
            vm,
            charge,
        })
    }

    /// Its charge must cover a running guest again.
    pub async fn resume(self) -> Result<Warm> {
        self.identity.row.set_activity(Activity::Busy);
        Warm::resume(self.identity, self.vm.machine, self.charge).await
    }

    /// Ends the VMM, and waits until nothing of it is left.
    pub async fn end(self) {
        let mut machine = self.vm.machine;
        drop(self.identity);
        machine.child().end().await;
    }
}
