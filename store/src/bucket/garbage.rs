//! Deletes unused packs. [`super::index`] explains why that is safe.

use std::time::{Duration, SystemTime};

use super::{Bucket, Index, PACKS, PackName};
use crate::Error;

/// Packs that nothing refers to, or ever will.
#[derive(Debug, Default)]
pub struct Garbage(Vec<PackName>);

impl Bucket {
    /// The bucket's epoch as of the last poll.
    pub fn epoch(&self) -> Option<u64> {
        Some(self.view()?.index.epoch)
    }

    /// Begins the next epoch if the current one has lasted for `length`. Returns true if this host
    /// began it. That host is then responsible for garbage collection.
    pub fn advance_epoch(&self, length: Duration) -> Result<bool, Error> {
        // An epoch that began far in the future was set by a wrong clock, and also counts as over.
        let is_over = |index: &Index| {
            let age = index.epoch_began.elapsed();
            age.unwrap_or_else(|ahead| ahead.duration() / 24) >= length
        };
        let Some(seen) = self.view().filter(|view| is_over(&view.index)) else {
            return Ok(false);
        };
        let mut has_advanced = false;
        self.change(|view| {
            has_advanced = view.index.epoch == seen.index.epoch;
            Ok(has_advanced.then(|| Index {
                epoch: view.index.epoch + 1,
                epoch_began: SystemTime::now(),
                ..view.index.clone()
            }))
        })?;
        Ok(has_advanced)
    }

    /// Forgets the blob locations that point into garbage packs.
    pub fn tidy(&self) {
        self.view().inspect(|view| self.forget_garbage(view));
    }

    /// Lists the packs that can be deleted.
    pub fn find_garbage(&self) -> Result<Garbage, Error> {
        let view = self.refresh()?;
        let packs = self.packs()?.into_iter();
        Ok(Garbage(packs.filter(|pack| !view.admits(pack)).collect()))
    }

    pub(super) fn packs(&self) -> Result<Vec<PackName>, Error> {
        let names = self.s3.run(|s3| async move { s3.list(PACKS).await })?;
        Ok(names
            .iter()
            .filter_map(|name| PackName::parse(name))
            .collect())
    }

    /// Deletes the packs and returns their number. A host with an older index may still be reading
    /// one, so let some time pass after [`Self::find_garbage`].
    pub fn delete(&self, Garbage(packs): Garbage) -> Result<usize, Error> {
        let deleted =
            self.s3.run_all(
                packs,
                |s3, pack| async move { s3.delete(&pack.object()).await },
            )?;
        Ok(deleted.len())
    }
}
