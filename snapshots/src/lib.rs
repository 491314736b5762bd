//! Snapshots in three tiers, each held as patches against the one below:
//! a booted base, an initialised function and an idle instance.
//!
//! The first two are kept in the store, as a cache. An instance's memory may hold
//! remains of requests, so it never leaves the daemon.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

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

use fcfaas_dedup::{Image, Pages, Parent};
use fcfaas_model::Result;
use fcfaas_store::Store;

pub use base::{Base, Holder, UntriedBase};
use fcfaas_memory::budget::Budget;
use fcfaas_vmm::backend::Backend;
use fcfaas_vmm::background::side_by_side;
use fcfaas_vmm::host::{Host, cpu};
pub use fork::{ForkPoint, Inheritance};
pub use function::{FunctionSnapshot, Initialised, Paused};
pub use instance::InstanceSnapshot;
pub use stored::SnapshotRecord;
use tenant::Tenants;

/// Fewer are unpacked sooner than a thread starts and takes its share.
const BLOCKS_PER_THREAD: usize = 32;
const MAX_DECODING_THREADS: usize = 4;

/// Encodes, stores and loads snapshots. The guests that they are taken from are the caller's.
pub struct Snapshots {
    backend: Arc<dyn Backend>,
    host: Arc<Host>,
    store: Arc<Store>,
    budget: Arc<Budget>,
    tenants: Tenants,
}

impl Snapshots {
    pub fn new(
        backend: Arc<dyn Backend>,
        host: Arc<Host>,
        store: Arc<Store>,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        let tenants = Tenants::default();
        Arc::new(Self {
            backend,
            host,
            store,
            budget,
            tenants,
        })
    }
}

/// It leaves a processor for the VMM that starts meanwhile. It blocks.
fn decode(image: &Image, parent: &dyn Parent) -> Result<Pages> {
    let most = MAX_DECODING_THREADS.min(cpu::count() as usize - 1);
    let threads = most.min(image.block_count() / BLOCKS_PER_THREAD);
    Ok(image.decode_shared(parent, |unpack| side_by_side(threads, unpack))?)
}
