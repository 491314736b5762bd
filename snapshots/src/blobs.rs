//! Content-addressed bytes, and their garbage collection.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::store::{list, remove};
use crate::{Digest, Error, Lease, Store};

pub(crate) const BLOBS: &str = "blobs";

impl Store {
    /// Stores `bytes`. A damaged copy of them is mended.
    pub fn put_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let lease = self.lease(Digest::of(bytes));
        self.write(&self.blob_path(lease.digest()), bytes)?;
        Ok(lease)
    }

    /// Stores `bytes` that can be made again, without waiting for the disk.
    ///
    /// A crash may lose or tear the blob, which [`Store::blob`] then reports. An
    /// intact copy is not written again, and a damaged one is mended.
    pub fn put_cached_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let lease = self.lease(Digest::of(bytes));
        let path = self.blob_path(lease.digest());
        match fs::read(&path) {
            Ok(found) if found == bytes => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create_lazily(&path, bytes)?
            }
            _ => self.write(&path, bytes)?,
        }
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

    /// Opens a blob for a reader who checks it.
    pub fn open_blob(&self, digest: Digest) -> Result<fs::File, Error> {
        let path = self.blob_path(digest);
        fs::File::open(&path).map_err(Error::io("open", &path))
    }

    /// Keeps the blob, if it is there, until the lease is dropped.
    pub fn lease(&self, digest: Digest) -> Lease {
        self.leases.grant(digest)
    }

    /// Removes the blobs that nothing refers to, and returns their number.
    ///
    /// It looks only at those that were let go since the last time, or that the
    /// store had when it was opened.
    ///
    /// Fails, removing none, while a record is unreadable: it may refer to any.
    pub fn collect_garbage(&self) -> Result<usize, Error> {
        self.lease_for_unread_records()?;
        let mut removed = 0;
        self.leases.collect(|digest| {
            removed += usize::from(remove(&self.blob_path(digest))?);
            Ok(())
        })?;
        Ok(removed)
    }

    /// Makes the next collection look at every blob.
    pub(crate) fn release_all_blobs(&self) -> Result<(), Error> {
        for path in list(&self.dir.join(BLOBS))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Ok(digest) = Digest::try_from(name.into_owned()) {
                drop(self.lease(digest));
            }
        }
        Ok(())
    }

    fn blob_path(&self, digest: Digest) -> PathBuf {
        self.dir.join(BLOBS).join(digest.to_string())
    }
}
