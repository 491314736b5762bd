//! What users deployed, of which the bucket has the truth and the folder a copy.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::bucket::{Entry, View};
use crate::records::{Envelope, read};
use crate::sharing::{Replacing, Sharing};
use crate::store::BUCKET;
use crate::{Bucket, Digest, Error, Store, Table, lock};

/// A record that another host has written or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Where it is.
    pub table: Table,
    /// What it is called.
    pub key: String,
    /// Set if the bucket's copy is damaged. The folder's then stays as it was.
    pub is_lost: bool,
}

impl Bucket {
    /// Makes it believe only the index that the store in `dir` is a copy of. False if that has
    /// yet to join one.
    pub fn believe_as(&self, dir: &Path) -> Result<bool, Error> {
        let marker = dir.join(BUCKET);
        match fs::read_to_string(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            read => self.believe_only(read.map_err(Error::io("read", &marker))?.trim()),
        }
        Ok(true)
    }
}

impl Store {
    /// Opens a store that shares `bucket`, and keeps at most `cache_bytes` of the blobs that
    /// are there. The first time, what the folder holds is uploaded. Later, this needs no network.
    pub fn open_shared(dir: &Path, bucket: Bucket, cache_bytes: u64) -> Result<Self, Error> {
        let mut store = Self::open_folder(dir)?;
        store.sharing = Some(Sharing {
            bucket,
            mirrored: Default::default(),
            lost: Default::default(),
            cache_limit: cache_bytes,
            cache_room: 0.into(),
        });
        store
            .sharing
            .as_ref()
            .map_or(Ok(()), |it| store.attach(it))?;
        Ok(store)
    }

    fn attach(&self, sharing: &Sharing) -> Result<(), Error> {
        for table in Table::ALL.into_iter().filter(|it| it.has_blobs()) {
            for key in self.keys(table)? {
                let path = self.record_path(table, &key)?;
                let json = fs::read(&path).map_err(Error::io("read", &path))?;
                // A damaged one differs from the bucket's, and so is fetched again.
                let _ = Envelope::<IgnoredAny>::from_json(&json, &path).map(|it| self.learn(&it));
                if table.is_shared() {
                    lock(&sharing.mirrored).insert(table.entry(&key), Digest::of(&json));
                }
            }
        }
        if !sharing.bucket.believe_as(&self.dir)? {
            let id = sharing.bucket.establish()?;
            self.bring_in(sharing)?;
            self.write(&self.dir.join(BUCKET), id.as_bytes())?;
            sharing.bucket.believe_only(&id);
        }
        Ok(())
    }

    /// Uploads the folder's records. It uploads none if that would hide one, here or there.
    fn bring_in(&self, sharing: &Sharing) -> Result<(), Error> {
        let view = sharing.bucket.refresh()?;
        let (mut new, mut clashes) = (Vec::new(), Vec::new());
        for table in Table::ALL.into_iter().filter(|it| it.is_shared()) {
            for key in self.keys(table)? {
                let (name, path) = (table.entry(&key), self.record_path(table, &key)?);
                let Some(ours) = read::<Value>(&path)? else {
                    continue;
                };
                let Some(entry) = view.index.entries.get(&name) else {
                    new.push((table, key, ours));
                    continue;
                };
                let json = fetch_files(&sharing.bucket, [entry])?.remove(&entry.digest);
                let json = json.ok_or(Error::LostBlob(entry.digest))?;
                if Envelope::<Value>::from_json(&json, &path)?.value != ours.value {
                    clashes.push(name);
                }
            }
        }
        if !clashes.is_empty() {
            return Err(Error::Clash(clashes.join(", ")));
        }
        for (table, key, envelope) in new {
            lock(&sharing.mirrored).remove(&table.entry(&key));
            self.put_shared(sharing, table, &key, envelope)?;
        }
        Ok(())
    }

    /// Fails with [`Error::Overtaken`] unless the bucket has what the folder has.
    pub(crate) fn put_shared(
        &self,
        sharing: &Sharing,
        table: Table,
        key: &str,
        envelope: Envelope<impl Serialize>,
    ) -> Result<(), Error> {
        let (name, blobs) = (table.entry(key), envelope.blobs.clone());
        let replacing = Replacing::Only(lock(&sharing.mirrored).get(&name).copied());
        let json = self.publish(&sharing.bucket, (&name, ""), envelope, replacing)?;
        self.keep(&self.record_path(table, key)?, &json, &blobs)?;
        lock(&sharing.mirrored).insert(name, Digest::of(&json));
        Ok(())
    }

    pub(crate) fn remove_shared(
        &self,
        sharing: &Sharing,
        table: Table,
        key: &str,
    ) -> Result<(), Error> {
        let name = table.entry(key);
        sharing.bucket.change(|view| {
            let mut index = view.index.clone();
            Ok(index.entries.remove(&name).map(|_| index))
        })?;
        self.discard(&self.record_path(table, key)?)?;
        lock(&sharing.mirrored).remove(&name);
        Ok(())
    }

    /// Whether the bucket has lost a later record than the folder's. An edit of the folder's would
    /// undo that one on every host, so it may only be replaced whole.
    pub fn is_lost(&self, table: Table, key: &str) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| {
            let seen = lock(&sharing.mirrored).get(&table.entry(key)).copied();
            seen.is_some_and(|digest| lock(&sharing.lost).contains(&digest))
        })
    }

    /// Whether the last poll showed a change that the folder lacks.
    pub fn is_behind(&self) -> bool {
        let Some(sharing) = &self.sharing else {
            return false;
        };
        let differs = |view: &View| !differences(view, &lock(&sharing.mirrored)).is_empty();
        sharing.bucket.view().is_some_and(|view| differs(&view))
    }

    /// Brings the folder up to the last poll, and tells `changed` of each record. It must not run
    /// beside a change to one.
    pub fn catch_up(&self, mut changed: impl FnMut(Change)) -> Result<(), Error> {
        let Some(sharing) = &self.sharing else {
            return Ok(());
        };
        let Some(view) = sharing.bucket.view() else {
            return Ok(());
        };
        let differences = differences(&view, &lock(&sharing.mirrored));
        let files = fetch_files(&sharing.bucket, differences.iter().filter_map(|it| it.2))?;
        for (table, key, entry) in differences {
            let path = self.record_path(table, &key)?;
            let file = entry.and_then(|it| files.get(&it.digest));
            if let Some(json) = file {
                let envelope = Envelope::<IgnoredAny>::from_json(json, &path)?;
                self.learn(&envelope);
                self.keep(&path, json, &envelope.blobs)?;
            } else if entry.is_none() {
                self.discard(&path)?;
            }
            // One that is lost counts as seen, so that a deploy can replace it.
            match entry {
                Some(entry) => lock(&sharing.mirrored).insert(table.entry(&key), entry.digest),
                None => lock(&sharing.mirrored).remove(&table.entry(&key)),
            };
            let lost = entry.filter(|_| file.is_none());
            lock(&sharing.lost).extend(lost.map(|it| it.digest));
            changed(Change {
                table,
                key,
                is_lost: lost.is_some(),
            });
        }
        Ok(())
    }
}

/// Each with the bucket's entry, if it has one.
fn differences<'v>(
    view: &'v View,
    mirrored: &BTreeMap<String, Digest>,
) -> Vec<(Table, String, Option<&'v Entry>)> {
    let entries = &view.index.entries;
    let written = entries
        .iter()
        .filter(|(name, it)| mirrored.get(*name) != Some(&it.digest));
    let removed = mirrored.keys().filter(|name| !entries.contains_key(*name));
    let describe = |(name, entry): (&String, _)| {
        let (table, key) = Table::of_entry(name).filter(|(table, _)| table.is_shared())?;
        Some((table, key.to_owned(), entry))
    };
    let written = written.map(|(name, entry)| (name, Some(entry)));
    removed
        .map(|name| (name, None))
        .chain(written)
        .filter_map(describe)
        .collect()
}

/// Those that are whole, by digest.
pub(crate) fn fetch_files<'v>(
    bucket: &Bucket,
    entries: impl IntoIterator<Item = &'v Entry>,
) -> Result<HashMap<Digest, Vec<u8>>, Error> {
    let wanted = entries.into_iter().map(|it| (it.digest, it.place.clone()));
    let mut files = HashMap::new();
    bucket.fetch(wanted.collect(), |digest, json| {
        files.extend(json.map(|json| (digest, json)));
        Ok(())
    })?;
    Ok(files)
}
