//! A booted guest with no function: one for each set of root images, memory size and vCPU count.
//! The methods that use the store block.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_dedup::{Image, Pages, Zeros};
use fcfaas_model::catalog::Shape;
use fcfaas_model::{Context, Result};
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease, Record, Table};
use fcfaas_vmm::backend::{MemoryFile, Restore, Saved, code_drive};
use serde::{Deserialize, Serialize};

use crate::{Snapshots, decode};

#[derive(Debug, Serialize, Deserialize)]
struct BaseRecord {
    /// A digest of the host properties that the snapshot depends on.
    fingerprint: Digest,
    device_state: Digest,
    image: Digest,
    boot: Duration,
}

impl Record for BaseRecord {
    const TABLE: Table = Table::Bases;

    fn blobs(&self) -> Vec<Digest> {
        vec![self.device_state, self.image]
    }
}

#[derive(Debug)]
pub struct Base {
    /// The key of its record in the store.
    pub key: String,
    /// Tells this boot from every other.
    pub id: Digest,
    pub memory: Arc<MemoryFile>,
    pub device_state: Vec<u8>,
    pub boot: Duration,
}

impl Base {
    /// The means to load a clone.
    pub fn restore(&self) -> Restore {
        Restore::plain(self.memory.clone(), self.device_state.clone())
    }
}

/// Where a base is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    ThisHost,
    Bucket,
}

/// A stored base that no guest has been cloned from yet.
pub struct UntriedBase {
    pub base: Base,
    record: BaseRecord,
    _leases: Vec<Lease>,
}

impl Snapshots {
    pub fn base_key(&self, shape: Shape, roots: &[Arc<Root>]) -> String {
        let ids: Vec<_> = roots.iter().map(|root| root.id.as_str()).collect();
        let digest = Digest::of(ids.join(" ").as_bytes()).to_string();
        let (kind, ram_mib) = (self.backend.kind(), shape.ram_mib());
        format!("{kind}-{digest:.16}-{ram_mib}-{}", shape.vcpus)
    }

    /// `None` if `holder` has no base that fits this host.
    pub fn read_base(
        &self,
        key: String,
        shape: Shape,
        holder: Holder,
    ) -> Result<Option<UntriedBase>> {
        let fingerprint = self.base_fingerprint();
        let record: Option<BaseRecord> = match holder {
            Holder::Bucket => self.store.offered((&key, &fingerprint.to_string()))?,
            Holder::ThisHost => self.store.get(&key)?,
        };
        let Some(record) = record.filter(|it| it.fingerprint == fingerprint) else {
            return Ok(None);
        };
        let _leases = self.store.lease_all(&record.blobs());
        self.store.prefetch(&record.blobs())?;
        let image = Image::from_bytes(&self.store.blob(record.image)?, None)?;
        let device_state = self.store.blob(record.device_state)?;
        let base = self.stage_base(key, &record, device_state, &decode(&image, &Zeros)?, shape)?;
        Ok(Some(UntriedBase {
            base,
            record,
            _leases,
        }))
    }

    /// Records the bucket's base as this host's too.
    pub fn adopt_base(&self, tried: UntriedBase) -> Result<Base> {
        self.store.put(&tried.base.key, &tried.record)?;
        Ok(tried.base)
    }

    /// Uploads this host's base. False if the bucket has another base and `replaces` is false.
    pub fn offer_base(&self, key: &str, id: Digest, replaces: bool) -> Result<bool> {
        let store = &self.store;
        let record = store.get::<BaseRecord>(key)?.filter(|it| it.image == id);
        let record = record.context("it is not stored")?;
        let variant = record.fingerprint.to_string();
        Ok(store.offer((key, &variant), &id.to_string(), &record, replaces)?)
    }

    pub(crate) fn stored_base_id(&self, key: &str) -> Option<Digest> {
        Some(self.store.get::<BaseRecord>(key).ok()??.image)
    }

    fn base_fingerprint(&self) -> Digest {
        let backend = self.backend.fingerprint();
        Digest::of(format!("{backend} {}", code_drive::BYTES).as_bytes())
    }

    /// Makes a base of a guest that has just booted, and stores it.
    pub fn keep_base(
        &self,
        key: String,
        saved: Saved,
        shape: Shape,
        boot: Duration,
    ) -> Result<Base> {
        let (device_state, mut pages) = (saved.device_state, saved.pages);
        pages.retain(|_, page| page != &[0; fcfaas_dedup::PAGE_SIZE]);
        let image = Image::encode(&pages, &Zeros, None).to_bytes();
        let record = BaseRecord {
            fingerprint: self.base_fingerprint(),
            device_state: Digest::of(&device_state),
            image: Digest::of(&image),
            boot,
        };
        let keep = || {
            let _leases = [
                self.store.put_blob(&image)?,
                self.store.put_blob(&device_state)?,
            ];
            self.store.put(&key, &record)
        };
        // The stored base is a cache, so a full disk costs only another boot.
        if let Err(error) = keep() {
            let error = fcfaas_model::Error::from(error);
            tracing::warn!("cannot store the base snapshot {key}: {error}");
        }
        self.stage_base(key, &record, device_state, &pages, shape)
    }

    fn stage_base(
        &self,
        key: String,
        record: &BaseRecord,
        device_state: Vec<u8>,
        pages: &Pages,
        shape: Shape,
    ) -> Result<Base> {
        let memory = MemoryFile::new(&self.host.scratch, shape.ram_bytes(), pages)?;
        Ok(Base {
            key,
            id: record.image,
            memory: Arc::new(memory.keeping_filled_holes()),
            device_state,
            boot: record.boot,
        })
    }
}
