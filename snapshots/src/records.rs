//! Named JSON documents that refer to blobs.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::store::{list, lock, remove, sync_parent};
use crate::{Digest, Error, Lease, Store};

/// A kind of record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    /// What users deployed.
    Functions,
    /// The layers that users published.
    Layers,
    /// The state machines that users deployed.
    Workflows,
    /// Asynchronous requests that have yet to succeed.
    Events,
    /// Asynchronous runs of state machines, until they expire.
    Executions,
    /// Snapshots of booted guests. These and the next can be made again.
    Bases,
    /// Snapshots of initialised functions.
    Snapshots,
}

impl Table {
    pub(crate) const ALL: [Self; 7] = [
        Self::Functions,
        Self::Layers,
        Self::Workflows,
        Self::Events,
        Self::Executions,
        Self::Bases,
        Self::Snapshots,
    ];

    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Functions => "functions",
            Self::Layers => "layers",
            Self::Workflows => "workflows",
            Self::Events => "events",
            Self::Executions => "executions",
            Self::Bases => "bases",
            Self::Snapshots => "snapshots",
        }
    }
}

/// A value that can be kept in a [`Store`].
pub trait Record: Serialize + DeserializeOwned {
    /// Where values of this type are kept.
    const TABLE: Table;

    /// The blobs that must live as long as this record.
    fn blobs(&self) -> Vec<Digest>;
}

/// Lists the blobs apart from the value, so that collection needs no record's type.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    blobs: Vec<Digest>,
    value: T,
}

/// What the records on disk refer to. Its lock is held while one of them changes.
#[derive(Debug, Default)]
pub(crate) struct References {
    leases: HashMap<PathBuf, Vec<Lease>>,
    /// Records from before the store was opened, whose blobs are not yet known.
    unread: HashSet<PathBuf>,
}

impl Store {
    /// Creates or replaces the record under `key`.
    pub fn put<R: Record>(&self, key: &str, record: &R) -> Result<(), Error> {
        let path = self.record_path(R::TABLE, key)?;
        let envelope = Envelope {
            blobs: record.blobs(),
            value: record,
        };
        let json = match serde_json::to_vec_pretty(&envelope) {
            Ok(json) => json,
            Err(source) => return Err(Error::DamagedRecord { path, source }),
        };
        let leases = self.lease_all(&envelope.blobs);
        let staged = self.stage_durably(&json);
        let staged = staged.map_err(Error::io("write", &path))?;
        self.change_record(&path, Some(leases), || {
            let persisted = staged.persist(&path).map_err(|it| it.error);
            persisted.map(drop).map_err(Error::io("write", &path))
        })
    }

    /// Reads the record under `key`, if there is one.
    pub fn get<R: Record>(&self, key: &str) -> Result<Option<R>, Error> {
        let envelope = read(&self.record_path(R::TABLE, key)?)?;
        Ok(envelope.map(|envelope| envelope.value))
    }

    /// Removes the record under `key`, if there is one.
    pub fn remove(&self, table: Table, key: &str) -> Result<(), Error> {
        let path = self.record_path(table, key)?;
        self.change_record(&path, None, || remove(&path).map(drop))
    }

    /// Removes many records that have no blobs, and waits for the disk once.
    pub fn remove_many(&self, table: Table, keys: &[String]) -> Result<(), Error> {
        let Some((last, others)) = keys.split_last() else {
            return Ok(());
        };
        for key in others {
            remove(&self.record_path(table, key)?)?;
        }
        self.remove(table, last)
    }

    /// The keys in a table, sorted.
    pub fn keys(&self, table: Table) -> Result<Vec<String>, Error> {
        let mut keys: Vec<_> = list(&self.dir.join(table.folder()))?
            .iter()
            .filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".json"))
            .filter(|key| is_valid_key(key))
            .map(str::to_owned)
            .collect();
        keys.sort();
        Ok(keys)
    }

    /// Makes the next collection read every record first.
    pub(crate) fn note_unread_records(&self) -> Result<(), Error> {
        let mut references = lock(&self.references);
        // These are many and large, and have no blobs.
        let is_read = |table: &Table| !matches!(table, Table::Events | Table::Executions);
        for table in Table::ALL.into_iter().filter(is_read) {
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
        let has_blobs = references.unread.contains(path) || references.leases.contains_key(path);
        if !has_blobs && leases.as_ref().is_none_or(Vec::is_empty) {
            // No collection depends on it, so many such can wait for the disk together.
            drop(references);
            return sync_parent(path).map_err(Error::io("sync", path));
        }
        // The old record's blobs stay until no crash can bring it back.
        let synced = sync_parent(path).map_err(Error::io("sync", path));
        if synced.is_err() {
            let held = references.leases.entry(path.to_owned()).or_default();
            held.extend(leases.into_iter().flatten());
            return synced;
        }
        references.unread.remove(path);
        match leases {
            Some(leases) => references.leases.insert(path.to_owned(), leases),
            None => references.leases.remove(path),
        };
        Ok(())
    }

    fn lease_all(&self, blobs: &[Digest]) -> Vec<Lease> {
        blobs.iter().map(|&digest| self.lease(digest)).collect()
    }

    fn record_path(&self, table: Table, key: &str) -> Result<PathBuf, Error> {
        if !is_valid_key(key) {
            return Err(Error::Key(key.to_owned()));
        }
        Ok(self.dir.join(table.folder()).join(format!("{key}.json")))
    }
}

fn is_valid_key(key: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    !key.is_empty() && !key.starts_with('.') && key.bytes().all(plain)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<Envelope<T>>, Error> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(Error::io("read", path))?,
    };
    let envelope = serde_json::from_slice(&json).map_err(|source| Error::DamagedRecord {
        path: path.to_owned(),
        source,
    })?;
    Ok(Some(envelope))
}
