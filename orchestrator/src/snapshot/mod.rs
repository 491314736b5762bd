//! Snapshots in three tiers, each held as patches against the one below:
//! a booted [`base`], an initialised [`function`] and an idle [`instance`].
//!
//! The first two are kept in the store, as a cache. An instance's memory may hold
//! remains of requests, so it never leaves the daemon.

mod base;
mod code;
mod fork;
mod function;
mod instance;
mod merged;
mod offers;
mod stored;
mod tenant;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fcfaas_snapshots::Store;

use crate::budget::Ledger;
use crate::launcher::Launcher;
use base::Bases;
pub use fork::{ForkPoint, Inheritance};
pub use function::{FunctionSnapshot, Paused};
pub use instance::InstanceSnapshot;
pub use stored::SnapshotRecord;
use tenant::Tenants;

/// What making and loading snapshots needs.
pub struct Workshop {
    pub launcher: Launcher,
    pub store: Store,
    pub ledger: Arc<Ledger>,
    bases: Bases,
    tenants: Tenants,
    opened: Instant,
}

impl Workshop {
    pub fn new(launcher: Launcher, store: Store, ledger: Arc<Ledger>) -> Arc<Self> {
        Arc::new(Self {
            launcher,
            store,
            ledger,
            bases: Bases::default(),
            tenants: Tenants::default(),
            opened: Instant::now(),
        })
    }

    /// The time, as the policy counts it.
    pub fn clock(&self) -> Duration {
        self.opened.elapsed()
    }
}
