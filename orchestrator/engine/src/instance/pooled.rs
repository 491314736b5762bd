//! A clone that waits for its first request. Its agent runs, and its function is still frozen.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::Result;
use fcfaas_snapshots::FunctionSnapshot;

use super::{InstanceCore, Warm};
use crate::deployment::Deployment;
use crate::guest::Guest;
use crate::instance_table::{Activity, InstanceState, InstanceTable};
use crate::launcher::new_instance_id;
use crate::watcher::with_margin;

pub struct Pooled {
    core: InstanceCore,
    guest: Guest,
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
        let mut guest = Guest::resume(vm.machine, deployment.log.writer(&id)).await?;
        guest.hold_to(&reservation, deployment.watcher());
        if deployment.uses_kvm() {
            guest.touch(&snapshot.working_set())?;
        }
        guest.welcome().await?;
        if let Some(held) = guest.machine.pausable().held_bytes() {
            reservation.settle_at(with_margin(held));
        }
        reservation.allow_waiting();
        let core = InstanceCore::of_clone(id, deployment, &snapshot, table);
        core.row.update(|row| {
            row.gauge = Some(guest.machine.gauge());
            row.reservation = Arc::downgrade(&reservation);
            row.info.state = InstanceState::Pooled;
            row.info.activity = Activity::Ready;
        });
        Ok(Self {
            core,
            guest,
            reservation,
        })
    }

    /// The reservation must first be grown to the guest's usual size.
    pub fn take(mut self) -> Result<Warm> {
        self.core.row.set_activity(Activity::Busy);
        self.guest.begin_step(&self.reservation);
        Warm::connect(self.core, self.guest, self.reservation)
    }

    pub async fn end(self) {
        drop(self.core);
        self.guest.end().await;
    }
}
