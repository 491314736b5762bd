//! Snapshots in three tiers, each held as patches against the one below:
//! a booted [`base`], an initialised [`function`] and an idle [`instance`].
//!
//! The first two are kept in the store, as a cache. An instance's memory may hold
//! remains of requests, so it never leaves the daemon.

mod base;
mod function;
mod instance;
mod merged;

use std::sync::Arc;
use std::time::Duration;

use fcfaas_dedup::Registry;
use fcfaas_snapshots::Store;

use crate::launcher::Launcher;
use base::Bases;
pub use function::{FunctionSnapshot, SnapshotRecord};
pub use instance::InstanceSnapshot;

/// What making and loading snapshots needs.
pub struct Workshop {
    pub launcher: Launcher,
    pub store: Store,
    bases: Bases,
    /// Pages that function snapshots share.
    function_pages: Registry,
    /// Pages that idle instances share. They are apart, so that no stored
    /// function snapshot can take one with it to the disk.
    instance_pages: Registry,
    /// How long an unused memory file is kept.
    idle: Duration,
}

impl Workshop {
    pub fn new(launcher: Launcher, store: Store, idle: Duration) -> Arc<Self> {
        Arc::new(Self {
            launcher,
            store,
            bases: Bases::default(),
            function_pages: Registry::default(),
            instance_pages: Registry::default(),
            idle,
        })
    }
}
