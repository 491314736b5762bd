//! Changes functions and workflows: proves a change by running init, records it, and installs it.

mod functions;
mod pending;
mod rollout;
mod workflows;

use std::collections::HashSet;
use std::sync::Arc;

use fcfaas_engine::deployment::DeploymentFactory;
use fcfaas_memory::budget::Budget;
use fcfaas_model::catalog::Name;
use parking_lot::Mutex;
pub use rollout::{Deployed, Rollout};
use tokio::sync::OwnedMutexGuard;

use crate::installer::Installer;
use crate::lifecycle::Lifecycle;
use crate::records::Records;
use crate::registry::Registry;
use crate::turns::Turns;

pub struct Deployer {
    records: Records,
    registry: Arc<Registry>,
    lifecycle: Arc<Lifecycle>,
    installer: Arc<Installer>,
    /// The revisions of the pending versions whose init this host has begun.
    proving: Mutex<HashSet<String>>,
    turns: Turns,
}

impl Deployer {
    pub fn new(installer: Arc<Installer>) -> Arc<Self> {
        Arc::new(Self {
            records: installer.records.clone(),
            registry: installer.registry.clone(),
            lifecycle: installer.lifecycle.clone(),
            proving: Mutex::default(),
            turns: Turns::default(),
            installer,
        })
    }

    /// Waits until no other holder of a turn is deploying `name`. A deploy that builds on the
    /// function's present settings holds a turn, so that it cannot undo another deploy's changes.
    pub async fn take_turn(&self, name: &Name) -> OwnedMutexGuard<()> {
        self.turns.take(name).await
    }

    fn factory(&self) -> &DeploymentFactory {
        &self.lifecycle.factory
    }

    fn budget(&self) -> &Arc<Budget> {
        &self.lifecycle.scheduler.budget
    }

    fn max_instances(&self) -> usize {
        self.lifecycle.scheduler.limits.max_instances
    }
}
