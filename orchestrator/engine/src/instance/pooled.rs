//! A jailed VMM with its function's snapshot loaded, whose guest has not run.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::Result;
use fcfaas_snapshots::{FunctionSnapshot, Paused};

use super::{InstanceCore, Warm};
use crate::deployment::Deployment;
use crate::instance_table::{Activity, InstanceState, InstanceTable};
use crate::launcher::new_instance_id;

pub struct Pooled {
    core: InstanceCore,
    vm: Paused,
    pub reservation: Arc<Reservation>,
}

impl Pooled {
    /// `reservation` must cover the load, and is cut to the memory that the VMM holds.
    pub async fn load(
        deployment: &Arc<Deployment>,
        snapshot: Arc<FunctionSnapshot>,
        table: &InstanceTable,
        reservation: Arc<Reservation>,
    ) -> Result<Self> {
        let id = new_instance_id();
        let vm = snapshot.load(&id, &reservation).await?;
        if let Some(held) = vm.machine.pausable().held_bytes() {
            reservation.settle_at(held);
        }
        reservation.allow_waiting();
        let core = InstanceCore::of_clone(id, deployment, &snapshot, table);
        core.row.update(|row| {
            row.gauge = Some(vm.machine.gauge());
            row.reservation = Arc::downgrade(&reservation);
            row.info.state = InstanceState::Pooled;
            row.info.activity = Activity::Ready;
        });
        Ok(Self {
            core,
            vm,
            reservation,
        })
    }

    /// The reservation must first be grown to the guest's usual size.
    pub async fn resume(self) -> Result<Warm> {
        self.core.row.set_activity(Activity::Busy);
        Warm::resume(self.core, self.vm.machine, self.reservation).await
    }

    pub async fn end(self) {
        let mut machine = self.vm.machine;
        drop(self.core);
        machine.process().end().await;
    }
}
