//! Content-addressed bytes, and their garbage collection.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;

use crate::files::{list, remove};
use crate::store::BLOBS;
use crate::{Digest, Error, Lease, Store};

impl Store {
    /// Stores `bytes` durably, replacing any damaged copy.
    pub fn put_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let lease = self.lease(Digest::of(bytes));
        self.write(&self.blob_path(lease.digest()), bytes)?;
        self.note_growth(bytes.len());
        Ok(lease)
    }

    /// Stores `bytes` that can be made again, without waiting for the disk.
    ///
    /// A crash may lose or truncate the blob, which [`Store::blob`] then reports. An intact copy is
    /// not written again, and a damaged one is replaced.
    pub fn put_cached_blob(&self, bytes: &[u8]) -> Result<Lease, Error> {
        let lease = self.lease(Digest::of(bytes));
        let path = self.blob_path(lease.digest());
        match fs::read(&path) {
            Ok(found) if found == bytes => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.create_lazily(&path, bytes)?;
                self.note_growth(bytes.len());
            }
            _ => self.write(&path, bytes)?,
        }
        Ok(lease)
    }

    /// Reads a blob and checks it against its digest. If the local copy is missing or damaged, the
    /// blob is fetched from the bucket, if there is one.
    pub fn blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        self.local_blob(digest).or_else(|error| {
            let mut fetched = Err(error);
            self.fetch([digest], |blob| fetched = Ok(blob))?;
            fetched
        })
    }

    fn local_blob(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let (path, mut bytes) = (self.blob_path(digest), Vec::new());
        let mut file = fs::File::open(&path).map_err(Error::io("read", &path))?;
        file.read_to_end(&mut bytes)
            .map_err(Error::io("read", &path))?;
        self.note_use(&file);
        if Digest::of(&bytes) != digest {
            return Err(Error::DamagedBlob(path));
        }
        Ok(bytes)
    }

    /// Opens a blob without checking it. The caller must check the content.
    pub fn open_blob(&self, digest: Digest) -> Result<fs::File, Error> {
        self.prefetch(&[digest])?;
        let path = self.blob_path(digest);
        fs::File::open(&path).map_err(Error::io("open", &path))
    }

    /// Keeps the blob, if it is there, until the lease is dropped.
    pub fn lease(&self, digest: Digest) -> Lease {
        self.leases.grant(digest)
    }

    /// Keeps each of `blobs`, as [`Self::lease`] does.
    pub fn lease_all(&self, blobs: &[Digest]) -> Vec<Lease> {
        blobs.iter().map(|&digest| self.lease(digest)).collect()
    }

    /// Removes the blobs that nothing refers to, and returns their number.
    ///
    /// It examines only the blobs released since the last collection, and the first time those that
    /// existed when the store was opened.
    ///
    /// While any record is unreadable, it fails and removes nothing: that record could refer to any
    /// blob.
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
        drop(self.lease_all(&self.all_blobs()?));
        Ok(())
    }

    pub(crate) fn all_blobs(&self) -> Result<Vec<Digest>, Error> {
        let digest = |path: &PathBuf| path.file_name()?.to_str()?.to_owned().try_into().ok();
        let paths = list(&self.dir.join(BLOBS))?;
        Ok(paths.iter().filter_map(digest).collect())
    }

    pub(crate) fn blob_path(&self, digest: Digest) -> PathBuf {
        self.dir.join(BLOBS).join(digest.to_string())
    }
}
