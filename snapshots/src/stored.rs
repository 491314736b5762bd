//! A function's snapshot in the store.

use std::sync::Arc;

use fcfaas_model::catalog::Shape;
use fcfaas_model::{Result, ensure};
use fcfaas_protocol::Loaded;
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::code::CodeDrive;
use crate::diff::StoredDiff;
use crate::runtime::StoredRuntime;
use crate::{Base, Footing, FunctionSnapshot, Snapshots};

/// A stored snapshot, kept under its version's key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// The revision that the snapshot was made from.
    pub revision: String,
    pub base_key: String,
    base_id: Digest,
    /// The guest has this image mounted, so it must be restored byte for byte.
    code_image: Digest,
    code_bytes: u64,
    runtime: Option<StoredRuntime>,
    diff: StoredDiff,
    pub initialised: Timestamp,
    pub diff_bytes: u64,
    pub patch_bytes: u64,
    pub loaded: Loaded,
}

impl Record for SnapshotRecord {
    const TABLE: Table = Table::Snapshots;

    fn blobs(&self) -> Vec<Digest> {
        let runtime = self.runtime.iter().flat_map(|it| it.diff.blobs());
        (runtime.chain(self.diff.blobs()).chain([self.code_image])).collect()
    }
}

impl FunctionSnapshot {
    /// Reads a stored snapshot; fails if it is damaged or unfit for this host. It blocks.
    pub fn read(
        snapshots: Arc<Snapshots>,
        tenant: &str,
        record: &SnapshotRecord,
        (base, shape, roots): (Arc<Base>, Shape, Vec<Arc<Root>>),
    ) -> Result<Self> {
        ensure!(base.id == record.base_id, "its base has changed");
        let tenant = snapshots.tenants.named(tenant);
        let store = &snapshots.store;
        let _leases = store.lease_all(&record.blobs());
        store.prefetch(&record.blobs())?;
        let read_runtime = |it| snapshots.read_runtime(&tenant, it, (base.clone(), roots.clone()));
        let runtime = record.runtime.as_ref().map(read_runtime).transpose()?;
        Ok(Self {
            footing: Footing { base, runtime },
            diff: record.diff.read(store, &tenant)?,
            code: CodeDrive::stored(store.lease(record.code_image), record.code_bytes),
            loaded: record.loaded.clone(),
            initialised: record.initialised,
            observed: Default::default(),
            merged: Default::default(),
            shape,
            roots,
            tenant,
            snapshots,
        })
    }

    pub fn persist(&self, key: &str, revision: &str) -> Result<SnapshotRecord> {
        let (record, _leases) = self.put_blobs(revision)?;
        self.snapshots.store.put(key, &record)?;
        Ok(record)
    }

    pub(crate) fn put_blobs(&self, revision: &str) -> Result<(SnapshotRecord, Vec<Lease>)> {
        let (store, mut leases) = (&self.snapshots.store, Vec::new());
        let Footing { base, runtime } = &self.footing;
        let record = SnapshotRecord {
            revision: revision.to_owned(),
            base_key: base.key.clone(),
            base_id: base.id,
            runtime: runtime.as_ref().map(|it| it.put(&mut leases)).transpose()?,
            diff: self.diff.put(store, &self.tenant, &mut leases)?,
            code_image: self.code.persist(&self.snapshots)?,
            code_bytes: self.code.bytes,
            initialised: self.initialised,
            diff_bytes: self.diff_bytes(),
            patch_bytes: self.patch_bytes(),
            loaded: self.loaded.clone(),
        };
        leases.push(store.lease(record.code_image));
        Ok((record, leases))
    }
}
