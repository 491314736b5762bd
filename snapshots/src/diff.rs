//! What a runtime's or a function's snapshot adds to the tier below. All of this blocks.

use std::fs::File;
use std::sync::Arc;

use fcfaas_dedup::{Catalog, Cataloged, Image, PAGE_SIZE, PageIndex, Parent, delta};
use fcfaas_model::{Context, Error, Result};
use fcfaas_rootfs::Root;
use fcfaas_store::{Digest, Lease, Store};
use fcfaas_vmm::backend::Saved;
use serde::{Deserialize, Serialize};

use crate::drives::{BlockIndex, DrivePages, Searchable};
use crate::memory::Memory;
use crate::tenant::Tenant;
use crate::{Snapshots, decode};

pub(crate) struct Diff {
    /// A delta on the lower tier's device state.
    device_state: Vec<u8>,
    drive_pages: DrivePages,
    image: Image,
}

/// The tier that a diff is encoded against.
pub(crate) struct Below<'a> {
    pub memory: Memory,
    pub device_state: &'a [u8],
    /// Pages that the guest may have copied to other addresses.
    pub movable: Vec<PageIndex>,
}

/// A diff in the store. Each block of base pages is a blob, so snapshots share blocks on disk as
/// they do in memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredDiff {
    device_state: Digest,
    drive_pages: Digest,
    manifest: Digest,
    /// Each blob begins with its tenant's name, so that tenants never share even equal blocks.
    blocks: Vec<Digest>,
}

impl Diff {
    pub fn encode(
        saved: Saved,
        below: Below,
        drives: &[Searchable],
        tenant: &Tenant,
    ) -> Result<Self> {
        let (mut pages, mut memory) = (saved.pages, below.memory);
        pages.retain(|index, page| memory.page(index) != page);
        let drive_pages = DrivePages::take_from(&mut pages, drives);
        // They are part of the parent, as heaps hold copies of files' code, text and tables.
        let cached = Arc::new(drive_pages.read(|at| Ok(drives[at].file.try_clone()?))?);
        memory.layers.push(cached.clone());
        let movable = below.movable.iter().map(|&it| (it, memory.page(it)));
        let parent = Cataloged {
            catalog: &Catalog::new(cached.iter().chain(movable)),
            parent: &memory,
        };
        Ok(Self {
            device_state: delta::encode(&saved.device_state, below.device_state),
            image: Image::encode(&pages, &parent, Some(&tenant.function_pages)),
            drive_pages,
        })
    }

    /// The size of its pages.
    pub fn bytes(&self) -> u64 {
        ((self.image.page_count() + self.drive_pages.len()) * PAGE_SIZE) as u64
    }

    pub fn stored_bytes(&self) -> u64 {
        let pages = self.image.stored_bytes() + self.drive_pages.stored_bytes();
        (pages + self.device_state.len()) as u64
    }

    /// Its pages other than the page cache's.
    pub fn movable(&self) -> Result<Vec<PageIndex>> {
        Ok(self.image.indexes()?)
    }

    /// Names the content of its pages, given the tier below.
    pub fn id(&self) -> Digest {
        Digest::of(&self.image.to_parts().manifest)
    }

    pub fn device_state(&self, below: &[u8]) -> Result<Vec<u8>> {
        Ok(delta::decode(&self.device_state, below)?)
    }

    /// Lays its pages over `below`. `open` gives the drive at a position.
    pub fn over(&self, mut below: Memory, open: impl Fn(usize) -> Result<File>) -> Result<Memory> {
        below.layers.push(Arc::new(self.drive_pages.read(open)?));
        below.layers.push(Arc::new(decode(&self.image, &below)?));
        Ok(below)
    }

    /// Writes its blobs, and adds the leases that keep them to `leases`.
    pub fn put(
        &self,
        store: &Store,
        tenant: &Tenant,
        leases: &mut Vec<Lease>,
    ) -> Result<StoredDiff> {
        let mut put = |blob: &[u8]| -> Result<Digest> {
            let lease = store.put_cached_blob(blob)?;
            let digest = lease.digest();
            leases.push(lease);
            Ok(digest)
        };
        let (parts, label) = (self.image.to_parts(), label(tenant));
        let drive_pages = postcard::to_stdvec(&self.drive_pages).map_err(Error::host)?;
        let blocks = parts
            .blocks
            .iter()
            .map(|it| put(&[&label[..], it].concat()));
        Ok(StoredDiff {
            blocks: blocks.collect::<Result<_>>()?,
            manifest: put(&parts.manifest)?,
            drive_pages: put(&drive_pages)?,
            device_state: put(&self.device_state)?,
        })
    }
}

impl StoredDiff {
    pub fn id(&self) -> Digest {
        self.manifest
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        let own = [self.device_state, self.drive_pages, self.manifest];
        own.into_iter().chain(self.blocks.iter().copied())
    }

    pub fn read(&self, store: &Store, tenant: &Tenant) -> Result<Diff> {
        let label = label(tenant);
        let block = |digest: &Digest| {
            let blob = store.blob(*digest)?;
            let block = blob.strip_prefix(&*label);
            Ok(block.context("a block is another tenant's")?.to_vec())
        };
        let blocks: Vec<_> = self.blocks.iter().map(block).collect::<Result<_>>()?;
        let (manifest, drive_pages) = (store.blob(self.manifest)?, store.blob(self.drive_pages)?);
        Ok(Diff {
            image: Image::from_parts(&manifest, &blocks, Some(&tenant.function_pages))?,
            drive_pages: postcard::from_bytes(&drive_pages).map_err(Error::host)?,
            device_state: store.blob(self.device_state)?,
        })
    }
}

impl Snapshots {
    /// Opens root images. Each is indexed only once.
    pub(crate) fn searchable_roots(&self, roots: &[Arc<Root>]) -> Result<Vec<Searchable>> {
        let open = |root: &Arc<Root>| {
            let file = self.backend.open_root(root)?;
            let known = self.root_indexes.lock().get(&root.id).cloned();
            let index = match known {
                Some(index) => index,
                None => Arc::new(BlockIndex::of(&file, file.metadata()?.len())?),
            };
            (self.root_indexes.lock()).insert(root.id.clone(), index.clone());
            Ok(Searchable { file, index })
        };
        roots.iter().map(open).collect()
    }
}

fn label(tenant: &Tenant) -> Vec<u8> {
    format!("{}\0", tenant.name).into_bytes()
}
