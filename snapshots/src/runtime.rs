//! A guest whose runtime has started and awaits a function, as a diff on its base.
//!
//! Its clones share an address layout and hash seeds, so it serves one tenant.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use fcfaas_memory::policy::runtime_files_to_free;
use fcfaas_model::{Context, Result};
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease};
use fcfaas_vmm::backend::Saved;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::diff::{Below, Diff, StoredDiff};
use crate::memory::Memory;
use crate::merged::MergedFile;
use crate::tenant::Tenant;
use crate::{Base, Snapshots};

pub struct RuntimeSnapshot {
    /// Names the base and the settings that the runtime started with.
    key: Digest,
    id: Digest,
    pub(crate) diff: Diff,
    base: Arc<Base>,
    roots: Vec<Arc<Root>>,
    tenant: Arc<Tenant>,
    snapshots: Arc<Snapshots>,
    pub(crate) merged: MergedFile,
    /// When a guest was last loaded from it.
    used: Mutex<Instant>,
    is_damaged: AtomicBool,
}

/// Part of the record of each function on the runtime. Its blobs are stored only once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredRuntime {
    key: Digest,
    pub diff: StoredDiff,
}

/// The runtimes' snapshots that are in memory.
#[derive(Default)]
pub(crate) struct Runtimes {
    all: Mutex<Vec<Weak<RuntimeSnapshot>>>,
    /// Those that have been granted a merged file.
    with_files: Mutex<Vec<Weak<RuntimeSnapshot>>>,
}

/// A base and the root images of its guest.
pub type Ground = (Arc<Base>, Vec<Arc<Root>>);

impl Runtimes {
    fn find(&self, tenant: &str, key: Digest, id: Option<Digest>) -> Option<Arc<RuntimeSnapshot>> {
        let all = Vec::from_iter(self.all.lock().iter().filter_map(Weak::upgrade));
        all.into_iter().rev().find(|it| {
            let is_it =
                it.key == key && it.tenant.name == tenant && id.is_none_or(|id| id == it.id);
            is_it && !it.is_damaged.load(Relaxed)
        })
    }

    /// Claims a merge for `runtime`, if the policy has room. Returns the files to free for it.
    fn grant_file(&self, runtime: &Arc<RuntimeSnapshot>) -> Option<Vec<Arc<RuntimeSnapshot>>> {
        let mut with_files = self.with_files.lock();
        let holders = with_files.iter().filter_map(Weak::upgrade);
        let mut holders = Vec::from_iter(holders.filter(|it| !it.merged.is_absent()));
        holders.sort_by_cached_key(|it| *it.used.lock());
        let describe = |it: &Arc<RuntimeSnapshot>| (it.merged_bytes(), it.used.lock().elapsed());
        let held = Vec::from_iter(holders.iter().map(describe));
        let budget = runtime.snapshots.budget.accounts().budget_bytes;
        let freed = runtime_files_to_free(budget, runtime.merged_bytes(), &held)?;
        runtime.merged.claim().then(|| {
            let kept = holders.split_off(freed);
            *with_files = kept.iter().chain([runtime]).map(Arc::downgrade).collect();
            holders
        })
    }
}

impl Snapshots {
    /// A tenant's runtime that is in memory, and has this key.
    pub fn runtime(&self, tenant: &str, key: Digest) -> Option<Arc<RuntimeSnapshot>> {
        self.runtimes.find(tenant, key, None)
    }

    /// Makes a snapshot of a clone of the base, whose runtime has started. It blocks.
    pub fn keep_runtime(
        self: &Arc<Self>,
        tenant: &str,
        key: Digest,
        (base, roots): Ground,
        saved: Saved,
    ) -> Result<Arc<RuntimeSnapshot>> {
        let (tenant, drives) = (self.tenants.named(tenant), self.searchable_roots(&roots)?);
        let below = Below {
            memory: Memory::of(base.memory.clone()),
            device_state: &base.device_state,
            movable: Vec::new(),
        };
        let diff = Diff::encode(saved, below, &drives, &tenant)?;
        let runtime = self.add_runtime(tenant, key, (base, roots), diff);
        if let Some(displaced) = self.runtimes.grant_file(&runtime) {
            runtime.merge(&displaced);
        }
        Ok(runtime)
    }

    /// Takes the runtime from memory, or else from the store. It blocks.
    pub(crate) fn read_runtime(
        self: &Arc<Self>,
        tenant: &Arc<Tenant>,
        stored: &StoredRuntime,
        ground: Ground,
    ) -> Result<Arc<RuntimeSnapshot>> {
        let held = || (self.runtimes).find(&tenant.name, stored.key, Some(stored.diff.id()));
        if let Some(runtime) = held() {
            return Ok(runtime);
        }
        let diff = stored.diff.read(&self.store, tenant)?;
        // Another of its functions may have been read meanwhile.
        Ok(held().unwrap_or_else(|| self.add_runtime(tenant.clone(), stored.key, ground, diff)))
    }

    fn add_runtime(
        self: &Arc<Self>,
        tenant: Arc<Tenant>,
        key: Digest,
        (base, roots): Ground,
        diff: Diff,
    ) -> Arc<RuntimeSnapshot> {
        let runtime = Arc::new(RuntimeSnapshot {
            id: diff.id(),
            snapshots: self.clone(),
            merged: MergedFile::default(),
            used: Mutex::new(Instant::now()),
            is_damaged: AtomicBool::new(false),
            key,
            diff,
            base,
            roots,
            tenant,
        });
        let mut all = self.runtimes.all.lock();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&runtime));
        runtime
    }
}

impl RuntimeSnapshot {
    pub(crate) fn put(&self, leases: &mut Vec<Lease>) -> Result<StoredRuntime> {
        let diff = self.diff.put(&self.snapshots.store, &self.tenant, leases)?;
        let key = self.key;
        Ok(StoredRuntime { key, diff })
    }

    pub(crate) fn device_state(&self) -> Result<Vec<u8>> {
        self.intact(self.diff.device_state(&self.base.device_state))
    }

    /// Its memory, as the base's file and its own pages. It blocks.
    pub(crate) fn decode(&self) -> Result<Memory> {
        let open = |position: usize| {
            let root = self.roots.get(position).context("a drive is missing")?;
            self.snapshots.backend.open_root(root)
        };
        self.intact(self.diff.over(Memory::of(self.base.memory.clone()), open))
    }

    /// An upper bound on the size of its merged file.
    pub(crate) fn merged_bytes(&self) -> u64 {
        self.base.memory.written_bytes() + self.diff.bytes()
    }

    /// Takes note of a start, and begins a merge in the background if it has earned a file.
    pub(crate) fn note_use(self: &Arc<Self>) {
        *self.used.lock() = Instant::now();
        if self.merged.is_absent()
            && let Some(displaced) = self.snapshots.runtimes.grant_file(self)
        {
            let (this, owner) = (self.clone(), self.clone());
            let merge = move || this.merge(&displaced);
            tokio::spawn(async move { owner.merged.in_background(merge).await });
        }
    }

    /// Makes the claimed file, if memory is to spare. It blocks.
    fn merge(&self, displaced: &[Arc<Self>]) {
        displaced.iter().for_each(|it| it.merged.release());
        let Snapshots { budget, host, .. } = &*self.snapshots;
        self.merged
            .make(budget, self.merged_bytes() + self.diff.bytes(), || {
                Ok(self
                    .decode()?
                    .merged(&host.scratch, None)?
                    .keeping_filled_holes())
            });
    }

    fn intact<T>(&self, read: Result<T>) -> Result<T> {
        read.inspect_err(|_| self.is_damaged.store(true, Relaxed))
    }
}
