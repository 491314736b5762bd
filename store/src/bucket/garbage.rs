//! Deletes the objects that no host will need again. [`super::index`] explains why that is safe
//! for packs.

use std::time::{Duration, SystemTime};

use super::history::{CHANGES, CHECKPOINTS};
use super::objects::Listed;
use super::{Bucket, Edit, Index, LEASES, PACKS, PackName, WORK};
use crate::Error;

/// How long the fence at the end of a member's log stays, and so how long a pause it guards against.
const FENCE_LIFE: Duration = Duration::from_secs(30 * 86_400);

/// Objects that nothing refers to, or ever will, each perhaps with a version's id.
#[derive(Debug, Default)]
pub struct Garbage(Vec<(String, Option<String>)>);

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
        let seen = self.view().filter(|view| is_over(&view.index));
        let Some(seen) = seen.map(|view| view.index.epoch) else {
            return Ok(false);
        };
        let mut has_advanced = false;
        self.change(|view| {
            has_advanced = view.index.epoch == seen;
            let next = Edit::Epoch(seen + 1, SystemTime::now());
            Ok(Vec::from_iter(has_advanced.then_some(next)))
        })?;
        Ok(has_advanced)
    }

    /// Forgets the blob locations that point into garbage packs.
    pub fn tidy(&self) {
        self.view().inspect(|view| self.forget_garbage(view));
    }

    /// Lists the objects that can be deleted.
    pub fn find_garbage(&self) -> Result<Garbage, Error> {
        // A member is in the index before it has any object, so list these first.
        let (leases, work) = (self.list(LEASES)?, self.list(WORK)?);
        let view = self.refresh()?;
        let is_member = |id: &str| view.index.members.contains_key(id);
        let checkpoint = self.checkpoint_number().unwrap_or(0);
        let number = |it: &Listed| it.name.split('-').next()?.parse::<u64>().ok();
        let is_old = |it: &Listed| it.modified.elapsed().is_ok_and(|age| age > FENCE_LIFE);

        let mut names = Vec::new();
        let mut add = |folder: &str, all: Vec<Listed>, is_garbage: &dyn Fn(&Listed) -> bool| {
            let garbage = all.into_iter().filter(is_garbage);
            names.extend(garbage.map(|it| (format!("{folder}{}", it.name), None)));
        };
        add(PACKS, self.list(PACKS)?, &|it| {
            PackName::parse(&it.name).is_some_and(|pack| !view.admits(&pack))
        });
        add(CHANGES, self.list(CHANGES)?, &|it| {
            number(it).is_some_and(|it| it <= checkpoint)
        });
        add(CHECKPOINTS, self.list(CHECKPOINTS)?, &|it| {
            number(it).is_some_and(|it| it < checkpoint)
        });
        add(LEASES, leases, &|it| {
            super::is_id(&it.name) && !is_member(&it.name)
        });
        add(WORK, work, &|it| {
            let owner = it.name.split_once('/').map(|(owner, _)| owner);
            owner.is_some_and(|it| super::is_id(it) && !is_member(it)) && is_old(it)
        });
        Ok(Garbage(names))
    }

    /// Lists what a bucket with versioning keeps of the objects that were replaced or deleted.
    pub fn find_old_versions(&self) -> Result<Garbage, Error> {
        let mut found = Vec::new();
        if self.s3.objects().has_versions() {
            for name in super::OWN_NAMES {
                let versions = self
                    .s3
                    .run(|s3| async move { s3.old_versions(name).await })?;
                let is_ours = |(it, _): &(String, _)| name.ends_with('/') || it == name;
                found.extend(versions.into_iter().filter(is_ours));
            }
        }
        Ok(Garbage(found))
    }

    /// Deletes the objects and returns their number. A host with an older index may still be reading
    /// one, so let some time pass after [`Self::find_garbage`].
    pub fn delete(&self, Garbage(objects): Garbage) -> Result<usize, Error> {
        let deleted = self.s3.run_all(objects, |s3, (name, version)| async move {
            s3.delete(&name, version).await
        })?;
        Ok(deleted.len())
    }

    pub(crate) fn delete_all(&self, names: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let objects = names.into_iter().map(|it| (it, None));
        self.delete(Garbage(objects.collect())).map(drop)
    }
}
