//! Copies of a live instance, with its present state.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::{Context, Result};
use fcfaas_network::{Gateway, Resets};
use fcfaas_snapshots::{ForkPoint, FunctionSnapshot};

use super::{InstanceCore, Warm};
use crate::deployment::Deployment;
use crate::instance_table::{Activity, InstanceTable};
use crate::launcher::new_instance_id;

/// An instance's state at one moment, from which children start.
pub struct Fork {
    point: ForkPoint,
    deployment: Arc<Deployment>,
    snapshot: Arc<FunctionSnapshot>,
    holds_state_of: Option<String>,
    /// TCP resets for the parent's connections, which a child must not use.
    resets: Option<Resets>,
}

impl Warm {
    /// Reserves memory for [`Self::fork`]: a copy of the guest's pages, and the children's file.
    pub async fn reserve_for_fork(&mut self) -> Result<Arc<Reservation>> {
        let snapshot = self.core.snapshot.clone().context("there is no snapshot")?;
        let private_bytes = self.guest.private_bytes().await;
        let pages = self.saving_bytes(private_bytes);
        let needed = 2 * pages + snapshot.merged_bytes() + snapshot.unpacked_bytes();
        Ok(self.reservation.budget().reserve(needed).await?)
    }

    /// The instance stops only for as long as its state is being read.
    pub async fn fork(mut self) -> Result<(Self, impl Future<Output = Result<Fork>>)> {
        let snapshot = self.core.snapshot.clone().context("there is no snapshot")?;
        let deployment = self.core.deployment.clone();
        let holds_state_of = self.core.holds_state_of.clone();
        self.core.row.set_activity(Activity::Forking);
        let saved = self.save().await?;
        let resets = self.guest.gateway().map(Gateway::resets);
        let fork = async move {
            Ok(Fork {
                point: ForkPoint::new(snapshot.clone(), saved).await?,
                deployment,
                snapshot,
                holds_state_of,
                resets,
            })
        };
        Ok((self.carry_on().await?, fork))
    }
}

impl Fork {
    /// Starts a child, with an id and randomness of its own.
    pub async fn child(&self, table: &InstanceTable) -> Result<Warm> {
        let (deployment, snapshot) = (&self.deployment, &self.snapshot);
        let reservation = deployment
            .footprint
            .admit(deployment.starting_bytes())
            .await?;
        let id = new_instance_id();
        let (machine, fork_memory) = self.point.load(&id, &reservation).await?;
        let mut core = InstanceCore::of_clone(id, deployment, snapshot, table);
        core.holds_state_of.clone_from(&self.holds_state_of);
        let mut child = Warm::resume(core, machine, reservation).await?;
        child.fork_memory = fork_memory;
        if let Some((gateway, resets)) = child.guest.gateway().zip(self.resets.as_ref()) {
            gateway.send_resets(resets);
        }
        child.guest.diverge()?;
        child.finish_init().await
    }
}
