//! Treats the local blobs as a cache of the bucket's blobs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use serde::de::IgnoredAny;

use crate::files::remove;
use crate::records::{Envelope, read};
use crate::store::Sharing;
use crate::{Digest, Error, Store, Table};

/// A use of a record. Its blobs count as used at that time, even if none was read.
#[derive(Debug)]
pub struct Use {
    /// The record's table.
    pub table: Table,
    /// The record's key.
    pub key: String,
    /// The time of the use.
    pub at: SystemTime,
}

impl Store {
    /// Fetches in parallel the `blobs` that are not on disk. The caller must hold a lease on each.
    pub fn prefetch(&self, blobs: &[Digest]) -> Result<(), Error> {
        let lacks = |digest: &Digest| !self.blob_path(*digest).exists();
        self.fetch(blobs.iter().copied().filter(lacks), drop)
    }

    /// Fetches and caches the `blobs` whose location is known, and passes each to `look`.
    pub(crate) fn fetch(
        &self,
        blobs: impl IntoIterator<Item = Digest>,
        mut look: impl FnMut(Vec<u8>),
    ) -> Result<(), Error> {
        let Some(bucket) = self.bucket() else {
            return Ok(());
        };
        let view = bucket.view();
        let placed = |digest| Some((digest, bucket.place_of(digest, view.as_deref())?));
        let wanted: Vec<_> = blobs.into_iter().filter_map(placed).collect();
        if !wanted.is_empty() && !bucket.is_reachable() {
            let reason = "it is out of reach, and this host has no copy";
            return Err(Error::unavailable("read from", reason));
        }
        bucket.fetch(wanted, |digest, blob| {
            let blob = blob.ok_or(Error::LostBlob(digest))?;
            self.put_cached_blob(&blob)?;
            look(blob);
            Ok(())
        })
    }

    pub(crate) fn note_places<T>(&self, envelope: &Envelope<T>) {
        for (digest, place) in envelope.blobs.iter().zip(&envelope.places) {
            if let Some((bucket, place)) = self.bucket().zip(place.clone()) {
                bucket.note_places(*digest, place);
            }
        }
    }

    /// Updates the blob's modification time, by which eviction is ordered.
    pub(crate) fn note_use(&self, blob: &File) {
        if self.sharing.is_some() {
            let _only_a_hint = blob.set_modified(SystemTime::now());
        }
    }

    pub(crate) fn note_growth(&self, bytes: usize) {
        if let Some(sharing) = &self.sharing {
            let less = |room: u64| Some(room.saturating_sub(bytes as u64));
            let _always = sharing.cache_room.fetch_update(Relaxed, Relaxed, less);
        }
    }

    /// If the cache is over its limit, removes the least recently used blobs that the bucket also
    /// has. It removes nothing while the bucket is unreachable.
    pub fn trim_cache(&self, uses: impl FnOnce() -> Vec<Use>) -> Result<(), Error> {
        let is_due = |it: &&Sharing| it.cache_room.load(Relaxed) == 0 && it.bucket.is_reachable();
        let Some(sharing) = self.sharing.as_ref().filter(is_due) else {
            return Ok(());
        };
        let (bucket, limit) = (&sharing.bucket, sharing.cache_limit);
        let Some(view) = bucket.view() else {
            return Ok(());
        };
        // Reset this first, so that blobs added during the scan are subtracted from it.
        sharing.cache_room.store(limit, Relaxed);
        let used = self.last_uses(uses());
        let describe = |digest| {
            let file = fs::metadata(self.blob_path(digest)).ok()?;
            let read = file.modified().ok()?;
            let last = used.get(&digest).map_or(read, |&at| read.max(at));
            Some((last, file.len(), digest))
        };
        let mut blobs: Vec<_> = self.all_blobs()?.into_iter().filter_map(describe).collect();
        blobs.sort_by_key(|(used, ..)| *used);
        let mut total: u64 = blobs.iter().map(|(_, bytes, _)| bytes).sum();
        // Trim to below the limit, or every new blob would cause another full scan.
        let goal = if total > limit { limit / 10 * 9 } else { limit };
        for (_, bytes, digest) in blobs {
            let place = bucket.place_of(digest, Some(&view));
            if total > goal && place.is_some_and(|it| view.refers_to(&it.pack)) {
                remove(&self.blob_path(digest))?;
                total -= bytes;
            }
        }
        self.note_growth(total.try_into().unwrap_or(usize::MAX));
        Ok(())
    }

    fn last_uses(&self, mut uses: Vec<Use>) -> HashMap<Digest, SystemTime> {
        uses.sort_by_key(|it| it.at);
        let blobs = |it: &Use| {
            let (record, at) = (self.record_path(it.table, &it.key).ok()?, it.at);
            let blobs = read::<IgnoredAny>(&record).ok()??.blobs;
            Some(blobs.into_iter().map(move |digest| (digest, at)))
        };
        uses.iter().filter_map(blobs).flatten().collect()
    }
}
