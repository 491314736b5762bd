//! Publishes a record and its blobs to the bucket.

use std::path::Path;

use serde::Serialize;

use crate::bucket::{Edit, Entry, View};
use crate::records::Envelope;
use crate::{Bucket, Digest, Error, Store};

/// The attempts at an upload. It is repeated if it took so long that its packs became garbage.
const UPLOADS: usize = 3;

/// The index entry that a published record may replace.
#[derive(Clone, Copy)]
pub(crate) enum Replacing {
    Anything,
    Only(Option<Digest>),
}

impl Store {
    /// The bucket that this store shares, if any.
    pub fn bucket(&self) -> Option<&Bucket> {
        self.sharing.as_ref().map(|it| &it.bucket)
    }

    /// Uploads a record and the blobs that the bucket lacks, and adds it to the index. Returns the
    /// record's file as JSON.
    pub(crate) fn publish(
        &self,
        bucket: &Bucket,
        (name, label): (&str, &str),
        mut envelope: Envelope<impl Serialize>,
        replacing: Replacing,
    ) -> Result<Vec<u8>, Error> {
        for _ in 0..UPLOADS {
            let view = bucket.refresh()?;
            replacing.check(&view, name)?;
            let places = bucket.upload(&view, &envelope.blobs, |digest| self.blob(digest))?;
            let packs: Vec<_> = places.iter().map(|place| place.pack.clone()).collect();
            envelope.places = places.into_iter().map(Some).collect();
            let json = envelope.to_json(Path::new(name))?;
            let digest = Digest::of(&json);
            let place = bucket.upload(&view, &[digest], |_| Ok(json.clone()))?.pop();
            let place = place.ok_or(Error::LostBlob(digest))?;
            let entry = Entry {
                packs: packs.into_iter().chain([place.pack.clone()]).collect(),
                epoch: view.index.epoch,
                label: label.to_owned(),
                digest,
                place,
            };
            drop(view);
            if enter(bucket, name, &entry, replacing)? {
                return Ok(json);
            }
        }
        let reason = "an upload takes longer than the interval of collection";
        Err(Error::unavailable("write to", reason))
    }
}

/// Adds `entry` to the index. Returns false if one of its packs has become garbage.
fn enter(bucket: &Bucket, name: &str, entry: &Entry, replacing: Replacing) -> Result<bool, Error> {
    let mut is_entered = false;
    bucket.change(|view| {
        let current = view.index.entries.get(name);
        if current.is_some_and(|it| it.digest == entry.digest) {
            is_entered = true;
            return Ok(Vec::new());
        }
        replacing.check(view, name)?;
        is_entered = entry.packs.iter().all(|pack| view.admits(pack));
        let edit = || Edit::Entry(name.to_owned(), Some(entry.clone()));
        Ok(Vec::from_iter(is_entered.then(edit)))
    })?;
    Ok(is_entered)
}

impl Replacing {
    fn check(self, view: &View, name: &str) -> Result<(), Error> {
        match self {
            Self::Only(known) if known != view.index.entries.get(name).map(|it| it.digest) => {
                Err(Error::Overtaken)
            }
            _ => Ok(()),
        }
    }
}
