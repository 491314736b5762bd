//! Named JSON documents that refer to blobs.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::bucket::Place;
use crate::database::{Database, ExpectedWriter, Syncs};
use crate::files::{is_valid_key, keys_in, remove, sync_parent};
use crate::held::HELD;
use crate::{Digest, Error, Lease, Store, Table, lock};

/// A value that can be kept in a [`Store`].
pub trait Record: Serialize + DeserializeOwned {
    /// Where values of this type are kept.
    const TABLE: Table;

    /// The blobs that must live as long as this record.
    fn blobs(&self) -> Vec<Digest>;
}

/// A record's file. Blobs are listed apart from the value, so collection need not know its type.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope<T> {
    pub blobs: Vec<Digest>,
    /// The location in the bucket of each of `blobs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Option<Place>>,
    pub value: T,
}

impl<'r, R: Record> Envelope<&'r R> {
    pub fn of(value: &'r R) -> Self {
        let (blobs, places) = (value.blobs(), Vec::new());
        Self {
            blobs,
            places,
            value,
        }
    }
}

impl<T> Envelope<T> {
    pub fn to_json(&self, path: &Path) -> Result<Vec<u8>, Error>
    where
        T: Serialize,
    {
        serde_json::to_vec_pretty(self).map_err(Error::record(path))
    }

    pub fn from_json(json: &[u8], path: &Path) -> Result<Self, Error>
    where
        T: DeserializeOwned,
    {
        serde_json::from_slice(json).map_err(Error::record(path))
    }
}

impl Store {
    /// Creates or replaces the record under `key`.
    ///
    /// A record that hosts share fails with [`Error::Overtaken`] if another host has changed it
    /// since this store [caught up](Self::catch_up).
    pub fn put<R: Record>(&self, key: &str, record: &R) -> Result<(), Error> {
        let (path, mut envelope) = (self.record_path(R::TABLE, key)?, Envelope::of(record));
        if self.is_held(R::TABLE) {
            let json = to_raw_value(&envelope).map_err(Error::record(&path))?;
            return self.write_held([(R::TABLE.entry(key), Some(json))]);
        }
        if let Some(database) = self.database_of(R::TABLE) {
            let json = serde_json::to_vec(&envelope).map_err(Error::record(&path))?;
            return database.write([(key.to_owned(), Some(json))]);
        }
        if let Some(sharing) = &self.sharing {
            if R::TABLE.is_shared() {
                return self.put_shared(sharing, R::TABLE, key, envelope);
            }
            let (bucket, view) = (&sharing.bucket, sharing.bucket.view());
            let place = |&digest: &Digest| bucket.place_of(digest, view.as_deref());
            envelope.places = envelope.blobs.iter().map(place).collect();
        }
        self.write_file(&path, &envelope.to_json(&path)?, &envelope.blobs)
    }

    /// Whether the table's records go to the session's log in the bucket.
    fn is_held(&self, table: Table) -> bool {
        self.sharing.is_some() && table.is_work()
    }

    fn database_of(&self, table: Table) -> Option<&Database> {
        self.database
            .as_ref()
            .filter(|_| table == Table::Executions)
    }

    /// The writes of executions since the store was opened. `None` if they go to a bucket.
    pub fn syncs(&self) -> Option<Syncs> {
        self.database.as_ref().map(Database::syncs)
    }

    /// `None` if executions go to a bucket, where a write takes long enough for others to gather.
    pub fn expect_writer(&self) -> Option<ExpectedWriter> {
        self.database.as_ref().map(|it| it.expected.clone())
    }

    fn write_held(
        &self,
        records: impl IntoIterator<Item = (String, Option<Box<RawValue>>)>,
    ) -> Result<(), Error> {
        let (session, bucket) = self.session().zip(self.bucket()).ok_or(Error::Ousted)?;
        session.held.write((self, bucket), records)
    }

    pub(crate) fn write_file(
        &self,
        path: &Path,
        json: &[u8],
        blobs: &[Digest],
    ) -> Result<(), Error> {
        let leases = self.lease_all(blobs);
        let staged = self.stage_durably(json);
        let staged = staged.map_err(Error::io("write", path))?;
        self.change_record(path, Some(leases), || {
            let persisted = staged.persist(path).map_err(|it| it.error);
            persisted.map(drop).map_err(Error::io("write", path))
        })
    }

    /// Reads the record under `key`, if there is one.
    pub fn get<R: Record>(&self, key: &str) -> Result<Option<R>, Error> {
        let path = self.record_path(R::TABLE, key)?;
        let parse = |json: Vec<u8>| Envelope::from_json(&json, &path);
        let envelope = match self.database_of(R::TABLE) {
            Some(database) => database.get(key)?.map(parse).transpose()?,
            None => read(&path)?,
        };
        Ok(envelope.map(|envelope| envelope.value))
    }

    /// Like [`Self::get`] for each of `keys`, but faster for executions.
    pub fn get_many<R: Record>(&self, keys: &[&str]) -> Vec<Result<Option<R>, Error>> {
        let Some(database) = self.database_of(R::TABLE) else {
            return keys.iter().map(|key| self.get(key)).collect();
        };
        let folder = self.folder(R::TABLE);
        let parse = |json: Vec<u8>| Ok(Envelope::from_json(&json, &folder)?.value);
        let found = database.get_many(keys).into_iter();
        found.map(|json| json?.map(parse).transpose()).collect()
    }

    /// Whether there is a record under `key`, even one that is damaged here or in the bucket.
    pub fn has(&self, table: Table, key: &str) -> bool {
        if let Some(database) = self.database_of(table) {
            return database.get(key).is_ok_and(|it| it.is_some());
        }
        self.is_lost(table, key) || self.record_path(table, key).is_ok_and(|path| path.exists())
    }

    /// Removes the record under `key`, if there is one.
    pub fn remove(&self, table: Table, key: &str) -> Result<(), Error> {
        match &self.sharing {
            Some(sharing) if table.is_shared() => self.remove_shared(sharing, table, key),
            _ if self.is_held(table) || self.database_of(table).is_some() => {
                self.remove_many(table, &[key.to_owned()])
            }
            _ => self.remove_file(&self.record_path(table, key)?),
        }
    }

    pub(crate) fn remove_file(&self, path: &Path) -> Result<(), Error> {
        self.change_record(path, None, || remove(path).map(drop))
    }

    /// Removes many records that have no blobs, and waits for the disk once.
    pub fn remove_many(&self, table: Table, keys: &[String]) -> Result<(), Error> {
        let Some((last, others)) = keys.split_last() else {
            return Ok(());
        };
        if self.is_held(table) {
            keys.iter()
                .try_for_each(|key| self.record_path(table, key).map(drop))?;
            return self.write_held(keys.iter().map(|key| (table.entry(key), None)));
        }
        if let Some(database) = self.database_of(table) {
            return database.write(keys.iter().map(|key| (key.clone(), None)));
        }
        for key in others {
            remove(&self.record_path(table, key)?)?;
        }
        self.remove(table, last)
    }

    /// The keys in a table, sorted.
    pub fn keys(&self, table: Table) -> Result<Vec<String>, Error> {
        match self.database_of(table) {
            Some(database) => database.keys(),
            None => keys_in(&self.folder(table)),
        }
    }

    fn folder(&self, table: Table) -> PathBuf {
        match self.is_held(table) {
            true => self.dir.join(HELD).join(table.folder()),
            false => self.dir.join(table.folder()),
        }
    }

    /// Makes the next collection read every record first.
    pub(crate) fn note_unread_records(&self) -> Result<(), Error> {
        let mut references = lock(&self.references);
        for table in Table::ALL.into_iter().filter(|it| it.has_blobs()) {
            for key in self.keys(table)? {
                references.unread.insert(self.record_path(table, &key)?);
            }
        }
        Ok(())
    }

    pub(crate) fn lease_for_unread_records(&self) -> Result<(), Error> {
        let mut references = lock(&self.references);
        for path in references.unread.clone() {
            if let Some(envelope) = read::<IgnoredAny>(&path)? {
                let leases = self.lease_all(&envelope.blobs);
                references.leases.insert(path.clone(), leases);
            }
            references.unread.remove(&path);
        }
        references.unread.shrink_to_fit();
        Ok(())
    }

    /// Runs `change` on a record's file, after which the record holds `leases`.
    fn change_record(
        &self,
        path: &Path,
        leases: Option<Vec<Lease>>,
        change: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut references = lock(&self.references);
        change()?;
        let old = match leases.filter(|it| !it.is_empty()) {
            Some(leases) => references.leases.insert(path.to_owned(), leases),
            None => references.leases.remove(path),
        };
        // The old record's blobs stay until no crash can bring it back. If they are known, `old`
        // keeps them, and several syncs can run together. Otherwise the lock holds off collection.
        let is_unread = references.unread.contains(path);
        let mut unread = is_unread.then_some(references);
        let synced = sync_parent(path).map_err(Error::io("sync", path));
        match (&synced, &mut unread, old) {
            (Ok(()), Some(references), _) => drop(references.unread.remove(path)),
            (Err(_), None, Some(old)) => {
                let mut references = lock(&self.references);
                references
                    .leases
                    .entry(path.to_owned())
                    .or_default()
                    .extend(old);
            }
            _ => {}
        }
        synced
    }

    pub(crate) fn record_path(&self, table: Table, key: &str) -> Result<PathBuf, Error> {
        if !is_valid_key(key) {
            return Err(Error::Key(key.to_owned()));
        }
        Ok(self.folder(table).join(format!("{key}.json")))
    }
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<Envelope<T>>, Error> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(Error::io("read", path))?,
    };
    Envelope::from_json(&json, path).map(Some)
}
