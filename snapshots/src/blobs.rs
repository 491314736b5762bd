//! Content-addressed bytes, and their garbage collection.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::store::{list, remove};
use crate::{Digest, Error, Store};

pub(crate) const BLOBS: &str = "blobs";

/// Keeps a blob from being collected while no record refers to it.
#[derive(Debug, Clone)]
pub struct Lease(Arc<Digest>);

impl Lease {
    /// The blob's name.
    pub fn digest(&self) -> Digest {
        *self.0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Leases(Mutex<HashMap<Digest, Weak<Digest>>>);

impl Leases {
    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, Weak<Digest>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Stores `bytes`. A damaged copy of them is mended.
    pub fn put_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let lease = self.lease(Digest::of(bytes));
        self.write(&self.blob_path(lease.digest()), bytes)?;
        Ok(lease)
    }

    /// Reads a blob and checks it against its name.
    pub fn blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let path = self.blob_path(digest);
        let bytes = fs::read(&path).map_err(Error::io("read", &path))?;
        if Digest::of(&bytes) != digest {
            return Err(Error::DamagedBlob(path));
        }
        Ok(bytes)
    }

    /// Keeps the blob, if it is there, until the lease is dropped.
    pub fn lease(&self, digest: Digest) -> Lease {
        let mut leases = self.leases.lock();
        let slot = leases.entry(digest).or_default();
        let held = slot.upgrade().unwrap_or_else(|| Arc::new(digest));
        *slot = Arc::downgrade(&held);
        Lease(held)
    }

    /// Removes the blobs that nothing refers to, and returns their number.
    ///
    /// Fails, removing none, if a record is unreadable: it may refer to any.
    pub fn collect_garbage(&self) -> Result<usize, Error> {
        // Leases are read before records, and none is granted meanwhile. So a blob
        // that passes from a lease to a record is seen in one or the other.
        let mut leases = self.leases.lock();
        leases.retain(|_, lease| lease.strong_count() > 0);
        let recorded = self.recorded_blobs()?;
        let mut removed = 0;
        for path in list(&self.dir.join(BLOBS))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let unused = Digest::try_from(name.into_owned())
                .is_ok_and(|digest| !leases.contains_key(&digest) && !recorded.contains(&digest));
            if unused {
                remove(&path)?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    fn blob_path(&self, digest: Digest) -> PathBuf {
        self.dir.join(BLOBS).join(digest.to_string())
    }
}
