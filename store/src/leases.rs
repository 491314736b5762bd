//! Reference counts of blobs, kept in memory so that collection reads no record.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use crate::{Digest, Error, lock};

type Released = Arc<Mutex<HashSet<Digest>>>;

/// Keeps a blob from being collected. Each record holds one for each of its blobs.
#[derive(Debug, Clone)]
pub struct Lease(Arc<Claim>);

impl Lease {
    /// The blob's name.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }
}

#[derive(Debug)]
struct Claim {
    digest: Digest,
    released: Released,
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.released).insert(self.digest);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Leases {
    claims: Mutex<HashMap<Digest, Weak<Claim>>>,
    /// Blobs that have lost their last lease since the last collection.
    released: Released,
}

impl Leases {
    pub fn grant(&self, digest: Digest) -> Lease {
        let mut claims = lock(&self.claims);
        let slot = claims.entry(digest).or_default();
        let claim = slot.upgrade().unwrap_or_else(|| {
            let released = self.released.clone();
            Arc::new(Claim { digest, released })
        });
        *slot = Arc::downgrade(&claim);
        Lease(claim)
    }

    /// Calls `remove` for each released blob that is still unleased. No lease is granted during a
    /// call.
    pub fn collect(
        &self,
        mut remove: impl FnMut(Digest) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let released = std::mem::take(&mut *lock(&self.released));
        let mut outcome = Ok(());
        for digest in released {
            let mut claims = lock(&self.claims);
            if claims.get(&digest).is_some_and(|it| it.strong_count() > 0) {
                continue;
            }
            claims.remove(&digest);
            if let Err(error) = remove(digest) {
                lock(&self.released).insert(digest);
                outcome = Err(error);
            }
        }
        outcome
    }
}
