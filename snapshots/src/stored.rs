//! A function's snapshot in the store.
//!
//! Each block of base pages is a blob, so functions share blocks on disk as they do in memory. The
//! store frees a block when no function uses it.

use std::sync::Arc;

use fcfaas_dedup::Image;
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Result, ensure};
use fcfaas_protocol::Loaded;
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease, Record, Table};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::code::CodeDrive;
use crate::{Base, FunctionSnapshot, Snapshots};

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
    /// A delta on the base's device state.
    device_state: Digest,
    manifest: Digest,
    /// Each blob begins with its tenant's name, so that tenants never share even equal blocks.
    blocks: Vec<Digest>,
    pub initialised: Timestamp,
    pub diff_bytes: u64,
    pub patch_bytes: u64,
    pub loaded: Loaded,
}

impl Record for SnapshotRecord {
    const TABLE: Table = Table::Snapshots;

    fn blobs(&self) -> Vec<Digest> {
        let own = [self.code_image, self.device_state, self.manifest];
        [&own[..], &self.blocks].concat()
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
        let (store, label) = (&snapshots.store, label(&tenant.name));
        let _leases = store.lease_all(&record.blobs());
        store.prefetch(&record.blobs())?;
        let block = |digest: &Digest| {
            let blob = store.blob(*digest)?;
            let block = blob
                .strip_prefix(&*label)
                .context("a block is another tenant's")?;
            Ok(block.to_vec())
        };
        let blocks: Vec<_> = record.blocks.iter().map(block).collect::<Result<_>>()?;
        let manifest = store.blob(record.manifest)?;
        Ok(Self {
            image: Image::from_parts(&manifest, &blocks, Some(&tenant.function_pages))?,
            device_state: store.blob(record.device_state)?,
            code: CodeDrive::stored(store.lease(record.code_image), record.code_bytes),
            loaded: record.loaded.clone(),
            initialised: record.initialised,
            observed: Default::default(),
            merged: Default::default(),
            shape,
            roots,
            tenant,
            snapshots,
            base,
        })
    }

    pub fn persist(&self, key: &str, revision: &str) -> Result<SnapshotRecord> {
        let (record, _leases) = self.put_blobs(revision)?;
        self.snapshots.store.put(key, &record)?;
        Ok(record)
    }

    pub(crate) fn put_blobs(&self, revision: &str) -> Result<(SnapshotRecord, Vec<Lease>)> {
        let (store, label) = (&self.snapshots.store, label(&self.tenant.name));
        let parts = self.image.to_parts();
        let put = |block: &&[u8]| store.put_cached_blob(&[&label[..], block].concat());
        let blocks: Vec<_> = parts.blocks.iter().map(put).collect::<Result<_, _>>()?;
        let manifest = store.put_cached_blob(&parts.manifest)?;
        let device_state = store.put_cached_blob(&self.device_state)?;
        let record = SnapshotRecord {
            revision: revision.to_owned(),
            base_key: self.base.key.clone(),
            base_id: self.base.id,
            code_image: self.code.persist(&self.snapshots)?,
            code_bytes: self.code.bytes,
            device_state: device_state.digest(),
            manifest: manifest.digest(),
            blocks: blocks.iter().map(|block| block.digest()).collect(),
            initialised: self.initialised,
            diff_bytes: self.diff_bytes(),
            patch_bytes: self.patch_bytes(),
            loaded: self.loaded.clone(),
        };
        let leases = store.lease_all(&record.blobs());
        Ok((record, leases))
    }
}

fn label(tenant: &str) -> Vec<u8> {
    format!("{tenant}\0").into_bytes()
}
