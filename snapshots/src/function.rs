//! An initialised function or workflow, as a diff on its footing.
//!
//! A VMM maps one memory file. So while a function is busy, all tiers are merged into one file that
//! its clones share. An idle function holds only the diff.

use std::fs::File;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fcfaas_dedup::{Catalog, Parent};
use fcfaas_memory::budget::Reservation;
use fcfaas_memory::policy::is_worth_merging;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result};
use fcfaas_protocol::Loaded;
use fcfaas_rootfs::Root;
use fcfaas_vmm::backend::{
    Filling, GuestMemory, GuestSpec, Machine, MemoryFile, Restore, Saved, WorkingSet, code_drive,
};
use fcfaas_vmm::background::blocking;
use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::Snapshots;
use crate::code::CodeDrive;
use crate::diff::{Below, Diff};
use crate::drives::{BlockIndex, Searchable};
use crate::footing::{Footing, Held};
use crate::memory::{Memory, Own};
use crate::merged::MergedFile;
use crate::tenant::Tenant;

pub struct FunctionSnapshot {
    pub initialised: Timestamp,
    pub loaded: Loaded,
    pub(crate) shape: Shape,
    pub(crate) roots: Vec<Arc<Root>>,
    pub(crate) code: CodeDrive,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) footing: Footing,
    /// Its drives are the root images, and then the code.
    pub(crate) diff: Diff,
    pub(crate) merged: MergedFile,
    pub(crate) observed: Observed,
}

/// Facts learnt while using a snapshot.
#[derive(Default)]
pub(crate) struct Observed {
    working_set: Mutex<Arc<WorkingSet>>,
    /// Each VM that has its own copy of the diff holds a reference.
    unpacked_vms: Arc<()>,
    is_damaged: AtomicBool,
}

/// A loaded VM that has not run yet.
pub struct Paused {
    pub machine: Box<dyn Machine>,
    /// Whether the function's patches had to be written into the VM's memory.
    pub is_unpacked: bool,
}

/// A guest that has run a function's init, and has been saved.
pub struct Initialised {
    pub footing: Footing,
    pub guest_spec: GuestSpec,
    pub loaded: Loaded,
    pub saved: Saved,
}

impl FunctionSnapshot {
    /// Encodes the guest against its footing and `tenant`'s other snapshots. It blocks.
    pub fn encode(snapshots: Arc<Snapshots>, tenant: &str, guest: Initialised) -> Result<Self> {
        let (footing, guest_spec, saved) = (guest.footing, guest.guest_spec, guest.saved);
        let (tenant, memory) = (snapshots.tenants.named(tenant), footing.held().decode()?);
        let merged = MergedFile::default();
        merged.claim();
        merged.fill(Some(
            memory.merged(&snapshots.host.scratch, Some(&saved.pages))?,
        ));

        let mut drives = snapshots.searchable_roots(&guest_spec.roots)?;
        let file = File::open(&*guest_spec.code)?;
        let index = Arc::new(BlockIndex::of(&file, code_drive::image_bytes(&file)?)?);
        drives.push(Searchable { file, index });
        let below = Below {
            device_state: &footing.device_state()?,
            movable: footing.movable()?,
            memory,
        };
        Ok(Self {
            diff: Diff::encode(saved, below, &drives, &tenant)?,
            initialised: Timestamp::now(),
            code: CodeDrive::staged(guest_spec.code)?,
            shape: guest_spec.shape,
            roots: guest_spec.roots,
            observed: Observed::default(),
            loaded: guest.loaded,
            merged,
            tenant,
            snapshots,
            footing,
        })
    }

    /// The size of the diff on the footing.
    pub fn diff_bytes(&self) -> u64 {
        self.diff.bytes()
    }

    /// The size of the pages that must be decoded while there is no merged file.
    pub fn unpacked_bytes(&self) -> u64 {
        self.footing.held().lacking_bytes() + self.diff.bytes()
    }

    pub fn patch_bytes(&self) -> u64 {
        self.diff.stored_bytes()
    }

    /// The size of its started runtime's patches, which other functions may share.
    pub fn runtime_bytes(&self) -> u64 {
        (self.footing.runtime.as_ref()).map_or(0, |it| it.diff.stored_bytes())
    }

    pub fn is_merged(&self) -> bool {
        self.merged.get().is_some()
    }

    /// The merged file's size or, if there is none, an upper bound on that size.
    pub fn merged_bytes(&self) -> u64 {
        let at_most = self.footing.merged_bytes() + self.diff_bytes();
        self.merged
            .get()
            .map_or(at_most, |file| file.written_bytes())
    }

    /// The memory held for this snapshot now: its patches, and the merged file if any.
    pub fn stored_bytes(&self) -> u64 {
        self.patch_bytes() + self.merged.get().map_or(0, |file| file.written_bytes())
    }

    /// The memory that the code image takes now.
    pub fn code_bytes(&self) -> u64 {
        self.code.at_hand().map_or(0, |_| self.code.bytes)
    }

    /// The memory that [`Self::deduplicate`] would free.
    pub fn releasable_bytes(&self) -> u64 {
        self.merged.get().map_or(0, |file| file.written_bytes()) + self.code.releasable_bytes()
    }

    /// The memory that the merged file and the code image take while the function is busy.
    pub fn busy_bytes(&self) -> u64 {
        self.merged_bytes() + self.code.bytes
    }

    /// The memory that loading takes besides the VM's usual size, if the VM has `changed_bytes` of
    /// its own pages.
    pub fn loading_bytes(&self, changed_bytes: u64) -> u64 {
        let code = self.code.bytes - self.code_bytes();
        let diff = if self.is_merged() {
            0
        } else {
            self.unpacked_bytes()
        };
        // The pages are in the heap and in the VM at once.
        2 * (changed_bytes + diff) + code
    }

    /// Whether the snapshot failed to decode, and must be rebuilt.
    pub fn is_damaged(&self) -> bool {
        self.observed.is_damaged.load(Relaxed)
    }

    /// Releases everything but the patches. Files are freed when no VM uses them.
    pub async fn deduplicate(self: Arc<Self>) {
        let release = move || {
            self.merged.release();
            self.code.release();
        };
        let _ = tokio::task::spawn_blocking(release).await;
    }

    /// Begins a merge in the background, if the policy finds the file worth its memory.
    pub fn merge_if_worthwhile(self: &Arc<Self>) {
        if self.is_merged() {
            return;
        }
        let accounts = self.snapshots.budget.audit();
        let used = accounts.shared_bytes + accounts.charged_bytes;
        let copied = self.unpacked_vms() * self.unpacked_bytes();
        if is_worth_merging(accounts.budget_bytes, used, self.merged_bytes(), copied) {
            tokio::spawn(self.merge());
        }
    }

    fn unpacked_vms(&self) -> u64 {
        Arc::strong_count(&self.observed.unpacked_vms) as u64 - 1
    }

    /// Makes the merged file, if there is none and memory is to spare. The merge counts
    /// as begun at once, so that a later [`Self::deduplicate`] undoes it.
    pub fn merge(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (this, owner, is_ours) = (self.clone(), self.clone(), self.merged.claim());
        let merge = move || {
            let Snapshots { budget, host, .. } = &*this.snapshots;
            this.merged
                .make(budget, this.merged_bytes() + this.unpacked_bytes(), || {
                    this.decode(this.footing.held())?
                        .merged(&host.scratch, None)
                });
        };
        async move {
            if is_ours {
                owner.merged.in_background(merge).await;
            }
        }
    }

    /// Records the pages that a new instance touched in its first request, unless they are known.
    pub async fn learn_working_set(self: &Arc<Self>, memory: GuestMemory) {
        if self.working_set().is_worse_than(&memory)
            && let Ok(set) = blocking(move || WorkingSet::of(&memory)).await
        {
            *self.observed.working_set.lock() = Arc::new(set);
        }
    }

    /// Loads a new instance, with the pages that its first request will need in place.
    pub async fn load(
        self: &Arc<Self>,
        id: &str,
        reservation: &Arc<Reservation>,
    ) -> Result<Paused> {
        self.load_with(id, reservation, self.device_state()?, Own::Nothing)
            .await
    }

    /// The pages that a first request used. It is empty until one has run.
    pub fn working_set(&self) -> Arc<WorkingSet> {
        self.observed.working_set.lock().clone()
    }

    /// Loads a VM whose RAM is the function's, with `own` on top.
    pub(crate) async fn load_with(
        self: &Arc<Self>,
        id: &str,
        reservation: &Arc<Reservation>,
        device_state: Vec<u8>,
        own: Own,
    ) -> Result<Paused> {
        self.footing.note_use();
        let (this, merged, below) = (self.clone(), self.merged.get(), self.footing.held());
        let is_unpacked = merged.is_none();
        let memory = merged.clone().unwrap_or_else(|| below.file.clone());
        let must_decode = is_unpacked || matches!(own, Own::Patches(_));
        let decode = move || own.over(this.memory_from(merged, below)?);
        let filling = Filling {
            working_set: self.working_set(),
            layers: match must_decode {
                true => blocking(decode).boxed(),
                false => ready(decode()).boxed(),
            },
        };
        // A lone start merges after its answer. A second may be the first of many, so merge now.
        let copy = is_unpacked.then(|| self.observed.unpacked_vms.clone());
        if is_unpacked && self.unpacked_vms() > 1 {
            self.merge_if_worthwhile();
        }
        let from = Restore {
            memory,
            filling,
            device_state,
        };
        let mut machine = self.load_from(id, reservation, from).await?;
        machine.process().keep(Box::new(copy));
        Ok(Paused {
            machine,
            is_unpacked,
        })
    }

    pub(crate) async fn load_from(
        self: &Arc<Self>,
        id: &str,
        reservation: &Arc<Reservation>,
        from: Restore,
    ) -> Result<Box<dyn Machine>> {
        let this = self.clone();
        let code = match self.code.at_hand() {
            Some(code) => code,
            None => blocking(move || this.intact(this.code.get(&this.snapshots))).await?,
        };
        let guest_spec = GuestSpec {
            shape: self.shape,
            roots: self.roots.clone(),
            users: 0,
            reservation: Some(reservation.clone()),
            code,
        };
        self.snapshots.backend.load(id, &guest_spec, from).await
    }

    /// Indexes the pages above the base, so that an instance's pages can be matched to them at the
    /// other addresses where the guest's copy-on-write puts them. The catalog is larger than an idle
    /// instance, so it is not kept. It blocks.
    pub(crate) fn catalog(&self, memory: &Memory) -> Result<Catalog> {
        let mut indexes = [self.footing.movable()?, self.diff.movable()?].concat();
        indexes.sort_unstable();
        indexes.dedup();
        Ok(Catalog::new(
            indexes.iter().map(|&it| (it, memory.page(it))),
        ))
    }

    /// The function's memory. It blocks if there is no merged file.
    pub(crate) fn memory(&self) -> Result<Memory> {
        self.memory_from(self.merged.get(), self.footing.held())
    }

    fn memory_from(&self, merged: Option<Arc<MemoryFile>>, below: Held) -> Result<Memory> {
        merged.map_or_else(|| self.decode(below), |file| Ok(Memory::of(file)))
    }

    pub(crate) fn device_state(&self) -> Result<Vec<u8>> {
        self.intact((self.footing.device_state()).and_then(|it| self.diff.device_state(&it)))
    }

    fn decode(&self, below: Held) -> Result<Memory> {
        let open = |position: usize| match self.roots.get(position) {
            Some(root) => self.snapshots.backend.open_root(root),
            None => Ok(File::open(&*self.code.get(&self.snapshots)?)?),
        };
        self.intact(below.decode().and_then(|it| self.diff.over(it, open)))
    }

    pub fn base_key(&self) -> &str {
        &self.footing.base.key
    }

    fn intact<T>(&self, read: Result<T>) -> Result<T> {
        if read.as_ref().is_err_and(Error::is_outage) {
            return read;
        }
        read.inspect_err(|_| self.observed.is_damaged.store(true, Relaxed))
            .context("the function's snapshot is damaged")
    }
}
