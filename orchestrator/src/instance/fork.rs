//! Copies of a live instance, with its present state.

use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_network::{Gateway, Resets};

use super::{Identity, Warm};
use crate::deployment::Deployment;
use crate::launcher::new_instance_id;
use crate::roster::{Activity, Roster};
use crate::snapshot::{ForkPoint, FunctionSnapshot};
use fcfaas_memory::budget::Charge;

/// An instance as it was at one moment.
pub struct Fork {
    point: ForkPoint,
    deployment: Arc<Deployment>,
    snapshot: Arc<FunctionSnapshot>,
    holds_state_of: Option<String>,
    /// Of the parent's connections, which stay the parent's.
    resets: Option<Resets>,
}

impl Warm {
    /// Reserves what [`Self::fork`] takes: a copy of its pages, and a file for the children.
    pub async fn room_to_fork(&mut self) -> Result<Arc<Charge>> {
        let snapshot = self
            .identity
            .snapshot
            .clone()
            .context("there is no snapshot")?;
        let private_bytes = self.guest.private_bytes().await;
        let pages = self.saving_bytes(private_bytes);
        let needed = 2 * pages + snapshot.merged_bytes() + snapshot.diff_bytes();
        Ok(self
            .identity
            .deployment
            .workshop
            .ledger
            .reserve(needed)
            .await?)
    }

    /// The instance stops only for as long as its state is being read.
    pub async fn fork(mut self) -> Result<(Self, impl Future<Output = Result<Fork>>)> {
        let snapshot = self
            .identity
            .snapshot
            .clone()
            .context("there is no snapshot")?;
        let deployment = self.identity.deployment.clone();
        let holds_state_of = self.identity.holds_state_of.clone();
        self.identity.row.set_activity(Activity::Forking);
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
    pub async fn child(&self, roster: &Roster) -> Result<Warm> {
        let Self {
            deployment,
            snapshot,
            ..
        } = self;
        let charge = deployment
            .workshop
            .ledger
            .reserve(deployment.running_bytes())
            .await?;
        let id = new_instance_id();
        let (machine, inheritance) = self.point.load(&id, &charge).await?;
        let mut identity = Identity::of_clone(id, deployment, snapshot, roster);
        identity.holds_state_of.clone_from(&self.holds_state_of);
        let mut child = Warm::resume(identity, machine, charge).await?;
        child.inheritance = inheritance;
        if let Some((gateway, resets)) = child.guest.gateway().zip(self.resets.as_ref()) {
            gateway.send_resets(resets);
        }
        child.guest.diverge()?;
        child.finish_init().await
    }
}
