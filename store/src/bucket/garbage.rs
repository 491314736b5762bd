//! Frees packs. [`super::index`] says why that is safe.

use std::time::{Duration, SystemTime};

use super::{Bucket, Index, PACKS, PackName};
use crate::Error;

/// Packs that nothing refers to, or ever will.
#[derive(Debug, Default)]
pub struct Garbage(Vec<PackName>);

impl Bucket {
    /// As of the last poll.
    pub fn epoch(&self) -> Option<u64> {
        Some(self.view()?.index.epoch)
    }

    /// Begins the next epoch if this one has lasted for `length`. True if this host did, which
    /// is then the one to collect.
    pub fn advance_epoch(&self, length: Duration) -> Result<bool, Error> {
        // A time far ahead is that of a host whose clock was wrong.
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

    /// Lets go of what this host remembers of packs that are garbage.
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

    /// Gives their number. A host that has yet to see a change may still be reading one, so
    /// let some time pass after [`Self::find_garbage`].
    pub fn delete(&self, Garbage(packs): Garbage) -> Result<usize, Error> {
        let deleted =
            self.s3.run_all(
                packs,
                |s3, pack| async move { s3.delete(&pack.object()).await },
            )?;
        Ok(deleted.len())
    }
}
