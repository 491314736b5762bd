//! An initialised function or workflow, as a diff on its base.
//!
//! A VMM maps one memory file. So while a function is busy, base and diff are merged into one file
//! that its clones share. An idle function holds only the diff.

use std::future::ready;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use fcfaas_dedup::{Catalog, Image, PAGE_SIZE, Pages, Parent, delta};
use fcfaas_memory::budget::Reservation;
use fcfaas_memory::policy::is_worth_merging;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Error, Result};
use fcfaas_protocol::Loaded;
use fcfaas_rootfs::Root;
use fcfaas_vmm::backend::{
    GuestMemory, GuestSpec, Machine, MemoryFile, Restore, Saved, WorkingSet,
};
use fcfaas_vmm::background::{at_low_priority, blocking};
use futures_util::FutureExt;
use jiff::Timestamp;

use crate::base::Base;
use crate::code::CodeDrive;
use crate::memory::{Memory, Own};
use crate::merged::MergedFile;
use crate::tenant::Tenant;
use crate::{Snapshots, decode};

pub struct FunctionSnapshot {
    pub initialised: Timestamp,
    pub loaded: Loaded,
    pub(crate) shape: Shape,
    pub(crate) roots: Vec<Arc<Root>>,
    pub(crate) code: CodeDrive,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) base: Arc<Base>,
    /// A delta on the base's device state.
    pub(crate) device_state: Vec<u8>,
    pub(crate) image: Image,
    pub(crate) merged: MergedFile,
    pub(crate) observed: Observed,
}

/// Facts learnt while using a snapshot.
#[derive(Default)]
pub(crate) struct Observed {
    working_set: OnceLock<Arc<WorkingSet>>,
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

/// A clone of a base that has run a function's init, and has been saved.
pub struct Initialised {
    pub base: Arc<Base>,
    pub guest_spec: GuestSpec,
    pub loaded: Loaded,
    pub saved: Saved,
}

impl FunctionSnapshot {
    /// Encodes the guest against its base and `tenant`'s other snapshots. It blocks.
    pub fn encode(snapshots: Arc<Snapshots>, tenant: &str, guest: Initialised) -> Result<Self> {
        let (base, guest_spec, mut saved) = (guest.base, guest.guest_spec, guest.saved);
        let (tenant, pages) = (snapshots.tenants.named(tenant), &mut saved.pages);
        pages.retain(|index, page| base.memory.page(index) != page);
        let merged = MergedFile::default();
        merged.claim();
        merged.fill(Some(base.memory.merged(&snapshots.host.scratch, &[pages])?));
        Ok(Self {
            device_state: delta::encode(&saved.device_state, &base.device_state),
            image: Image::encode(pages, &*base.memory, Some(&tenant.function_pages)),
            initialised: Timestamp::now(),
            code: CodeDrive::staged(guest_spec.code)?,
            shape: guest_spec.shape,
            roots: guest_spec.roots,
            observed: Observed::default(),
            loaded: guest.loaded,
            merged,
            tenant,
            snapshots,
            base,
        })
    }

    /// The size of the diff on the base.
    pub fn diff_bytes(&self) -> u64 {
        (self.image.page_count() * PAGE_SIZE) as u64
    }

    pub fn patch_bytes(&self) -> u64 {
        (self.image.stored_bytes() + self.device_state.len()) as u64
    }

    pub fn is_merged(&self) -> bool {
        self.merged.get().is_some()
    }

    /// The merged file's size or, if there is none, an upper bound on that size.
    pub fn merged_bytes(&self) -> u64 {
        let at_most = self.base.memory.written_bytes() + self.diff_bytes();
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
            self.diff_bytes()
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
        let copied = self.unpacked_vms() * self.diff_bytes();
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
        let (this, is_ours) = (self.clone(), self.merged.claim());
        let merge = move || {
            let budget = &this.snapshots.budget;
            let reservation = budget.reserve_if_free(this.merged_bytes() + this.diff_bytes());
            let scratch = &this.snapshots.host.scratch;
            let merge = |_| this.base.memory.merged(scratch, &[&this.diff()?]);
            let merged = reservation.as_ref().map(merge).transpose();
            merged
                .map(|file| this.merged.fill(file))
                .inspect_err(|_| this.merged.fill(None))
        };
        async move {
            if is_ours && let Err(error) = at_low_priority(merge).await {
                tracing::warn!("cannot merge a snapshot: {error}");
            }
        }
    }

    /// Records the pages that a clone touched in its first request, unless already recorded.
    pub async fn learn_working_set(self: &Arc<Self>, memory: GuestMemory) {
        if self.observed.working_set.get().is_none()
            && let Ok(set) = blocking(move || WorkingSet::of(&memory)).await
        {
            let _ = self.observed.working_set.set(Arc::new(set));
        }
    }

    /// Loads a new instance, with the pages that its first request will need in place.
    pub async fn load(
        self: &Arc<Self>,
        id: &str,
        reservation: &Arc<Reservation>,
    ) -> Result<Paused> {
        let working_set = self.observed.working_set.get().cloned();
        let own = Own::Nothing(working_set);
        self.load_with(id, reservation, self.device_state()?, own)
            .await
    }

    /// Loads a VM whose RAM is the function's, with `own` on top.
    pub(crate) async fn load_with(
        self: &Arc<Self>,
        id: &str,
        reservation: &Arc<Reservation>,
        device_state: Vec<u8>,
        own: Own,
    ) -> Result<Paused> {
        let (this, merged) = (self.clone(), self.merged.get());
        let is_unpacked = merged.is_none();
        let memory = merged.clone().unwrap_or_else(|| self.base.memory.clone());
        let must_decode = is_unpacked || matches!(own, Own::Patches(_));
        let fill = move || own.over(this.memory_from(merged)?);
        let filling = match must_decode {
            true => blocking(fill).boxed(),
            false => ready(fill()).boxed(),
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

    /// Indexes the diff's pages, so that an instance's pages can be matched to them at the other
    /// addresses where the guest's copy-on-write puts them. The catalog is larger than an idle
    /// instance, so it is not kept. It blocks.
    pub(crate) fn catalog(&self, memory: &Memory) -> Result<Catalog> {
        Ok(match &memory.diff {
            Some(diff) => Catalog::new(diff.iter()),
            None => Catalog::new(self.diff()?.iter()),
        })
    }

    /// The function's memory. It blocks if there is no merged file.
    pub(crate) fn memory(&self) -> Result<Memory> {
        self.memory_from(self.merged.get())
    }

    pub(crate) fn device_state(&self) -> Result<Vec<u8>> {
        self.intact(delta::decode(&self.device_state, &self.base.device_state).map_err(Into::into))
    }

    fn memory_from(&self, merged: Option<Arc<MemoryFile>>) -> Result<Memory> {
        Ok(match merged {
            Some(file) => Memory { file, diff: None },
            None => Memory {
                file: self.base.memory.clone(),
                diff: Some(Arc::new(self.diff()?)),
            },
        })
    }

    fn diff(&self) -> Result<Pages> {
        self.intact(decode(&self.image, &*self.base.memory))
    }

    pub fn base_key(&self) -> &str {
        &self.base.key
    }

    fn intact<T>(&self, read: Result<T>) -> Result<T> {
        if read.as_ref().is_err_and(Error::is_outage) {
            return read;
        }
        read.inspect_err(|_| self.observed.is_damaged.store(true, Relaxed))
            .context("the function's snapshot is damaged")
    }
}
