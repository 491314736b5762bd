//! Opens a store that shares a bucket, and uploads the folder's records the first time.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::database::Database;
use crate::records::{Envelope, read};
use crate::store::{BUCKET, Sharing};
use crate::{Bucket, Digest, Error, Store, Table, lock};

impl Bucket {
    /// Accepts only the index that the store in `dir` has joined. Returns false if it has joined
    /// none.
    pub fn believe_as(&self, dir: &Path) -> Result<bool, Error> {
        let marker = dir.join(BUCKET);
        match fs::read_to_string(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            read => self.require_id(read.map_err(Error::io("read", &marker))?.trim()),
        }
        Ok(true)
    }
}

impl Store {
    /// Opens a store that shares `bucket`, and caches at most `cache_bytes` of the bucket's blobs.
    /// The first opening uploads the folder's records. Later openings need no network.
    pub fn open_shared(dir: &Path, bucket: Bucket, cache_bytes: u64) -> Result<Self, Error> {
        let mut store = Self::open_folder(dir)?;
        Database::dissolve(dir)?;
        store.sharing = Some(Sharing {
            bucket,
            mirrored: Default::default(),
            in_step_at: Default::default(),
            session: Default::default(),
            lost: Default::default(),
            cache_limit: cache_bytes,
            cache_room: 0.into(),
        });
        store.empty_held()?;
        store.sharing.iter().try_for_each(|it| store.attach(it))?;
        Ok(store)
    }

    fn attach(&self, sharing: &Sharing) -> Result<(), Error> {
        for table in Table::ALL.into_iter().filter(|it| it.has_blobs()) {
            for key in self.keys(table)? {
                let path = self.record_path(table, &key)?;
                let json = fs::read(&path).map_err(Error::io("read", &path))?;
                // A damaged record's digest differs from the bucket's, so it will be fetched again.
                let _ =
                    Envelope::<IgnoredAny>::from_json(&json, &path).map(|it| self.note_places(&it));
                if table.is_shared() {
                    lock(&sharing.mirrored).insert(table.entry(&key), Digest::of(&json));
                }
            }
        }
        if !sharing.bucket.believe_as(&self.dir)? {
            let id = sharing.bucket.establish()?;
            self.upload_records(sharing)?;
            self.write(&self.dir.join(BUCKET), id.as_bytes())?;
            sharing.bucket.require_id(&id);
        }
        Ok(())
    }

    /// Uploads the folder's records. Uploads none if the bucket has a different record under any of
    /// their names.
    fn upload_records(&self, sharing: &Sharing) -> Result<(), Error> {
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
                let json = sharing.bucket.fetch_file(entry)?;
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
}
