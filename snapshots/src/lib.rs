//! Snapshots in four tiers: a booted base, a started runtime, an initialised function and an idle
//! instance. Each tier is held as patches against the tier before.
//!
//! The first three are cached in the store. An instance's memory may hold remains of requests, so
//! it never leaves the daemon.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

mod base;
mod code;
mod diff;
mod drives;
mod footing;
mod fork;
mod function;
mod instance;
mod memory;
mod merged;
mod offers;
mod runtime;
mod stored;
mod tenant;

use std::collections::HashMap;
use std::sync::Arc;

pub use base::{Base, Holder, UntriedBase};
use drives::BlockIndex;
use fcfaas_dedup::{Image, Pages, Parent};
use fcfaas_memory::budget::Budget;
use fcfaas_model::Result;
use fcfaas_store::Store;
use fcfaas_vmm::backend::Backend;
use fcfaas_vmm::background::side_by_side;
use fcfaas_vmm::host::{Host, cpu};
pub use footing::Footing;
pub use fork::{ForkPoint, SharedForkMemory};
pub use function::{FunctionSnapshot, Initialised, Paused};
pub use instance::InstanceSnapshot;
use parking_lot::Mutex;
pub use runtime::RuntimeSnapshot;
use runtime::Runtimes;
pub use stored::SnapshotRecord;
use tenant::Tenants;

/// Decoding fewer blocks than this takes less time than starting another thread.
const BLOCKS_PER_THREAD: usize = 32;
const MAX_DECODING_THREADS: usize = 4;

/// Encodes, stores and loads snapshots. The caller runs the guests that they are taken from.
pub struct Snapshots {
    backend: Arc<dyn Backend>,
    host: Arc<Host>,
    store: Arc<Store>,
    budget: Arc<Budget>,
    tenants: Tenants,
    runtimes: Runtimes,
    /// By the root image's id.
    root_indexes: Mutex<HashMap<String, Arc<BlockIndex>>>,
}

impl Snapshots {
    pub fn new(
        backend: Arc<dyn Backend>,
        host: Arc<Host>,
        store: Arc<Store>,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        Arc::new(Self {
            backend,
            host,
            store,
            budget,
            tenants: Tenants::default(),
            runtimes: Runtimes::default(),
            root_indexes: Mutex::default(),
        })
    }
}

/// Decodes `image` in parallel, leaving one CPU for the VMM that starts meanwhile. It blocks.
fn decode(image: &Image, parent: &dyn Parent) -> Result<Pages> {
    let most = MAX_DECODING_THREADS.min(cpu::count() as usize - 1);
    let threads = most.min(image.block_count() / BLOCKS_PER_THREAD);
    Ok(image.decode_shared(parent, |unpack| side_by_side(threads, unpack))?)
}
