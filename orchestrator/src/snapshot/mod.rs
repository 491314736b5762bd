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
mod memory;
mod merged;
mod offers;
mod stored;
mod tenant;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fcfaas_dedup::{Image, Pages, Parent};
use fcfaas_store::Store;

use crate::background::side_by_side;
use crate::host::cpu;
use crate::launcher::Launcher;
use base::Bases;
use fcfaas_memory::budget::Ledger;
pub use fork::{ForkPoint, Inheritance};
pub use function::{FunctionSnapshot, Paused};
pub use instance::InstanceSnapshot;
pub use stored::SnapshotRecord;
use tenant::Tenants;

/// Fewer are unpacked sooner than a thread starts and takes its share.
const BLOCKS_PER_THREAD: usize = 32;
const MAX_DECODING_THREADS: usize = 4;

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

/// It leaves a processor for the VMM that starts meanwhile. It blocks.
fn decode(image: &Image, parent: &dyn Parent) -> Result<Pages> {
    let most = MAX_DECODING_THREADS.min(cpu::count() as usize - 1);
    let threads = most.min(image.block_count() / BLOCKS_PER_THREAD);
    Ok(image.decode_shared(parent, |unpack| side_by_side(threads, unpack))?)
}
