//! The store's folder: its lock, its version and atomic writes into it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::bucket::Mark;
use crate::database::Database;
use crate::files::{create_private_dir, list, remove, sync_parent};
use crate::leases::Leases;
use crate::{Bucket, Digest, Error, Lease, Session, Table};

/// The folder of access keys. It lies in the store's folder but is not managed by the store, and
/// may exist before the store does.
pub const KEYS_FOLDER: &str = "keys";
/// Format 1 had a file for each execution, where format 2 has a database.
const FORMAT_VERSION: &str = "2";
const FORMAT: &str = "format";
/// A child that a killed daemon had just forked holds the lock until it calls `exec`.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const PARTIAL: &str = "partial";
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const BUCKET: &str = "bucket";

/// One daemon's durable state.
#[derive(Debug)]
pub struct Store {
    pub(crate) dir: PathBuf,
    pub(crate) leases: Leases,
    pub(crate) references: Mutex<References>,
    pub(crate) sharing: Option<Sharing>,
    /// Set unless the store shares a bucket.
    pub(crate) database: Option<Database>,
    _lock: File,
}

/// The leases of the records on disk. The lock around this is held while a file is replaced.
#[derive(Debug, Default)]
pub(crate) struct References {
    pub leases: HashMap<PathBuf, Vec<Lease>>,
    /// Records from before the store was opened, whose blobs are not yet known.
    pub unread: HashSet<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Sharing {
    pub bucket: Bucket,
    /// The digest of each shared record that the folder has, by its name in the index.
    pub mirrored: Mutex<BTreeMap<String, Digest>>,
    /// The latest change of the index after which the folder was found to lack nothing.
    pub in_step_at: Mutex<Option<Mark>>,
    pub session: Mutex<Option<Arc<Session>>>,
    /// The digests of the records that the bucket was found to have lost.
    pub lost: Mutex<HashSet<Digest>>,
    pub cache_limit: u64,
    /// The bytes of blobs that may still be added before the cache must be trimmed.
    pub cache_room: AtomicU64,
}

impl Store {
    /// Opens or creates the store in `dir`, for this process alone.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        if dir.join(BUCKET).is_file() {
            return Err(Error::NeedsBucket(dir.to_owned()));
        }
        let mut store = Self::open_folder(dir)?;
        store.database = Some(Database::open(dir)?);
        Ok(store)
    }

    pub(crate) fn open_folder(dir: &Path) -> Result<Self, Error> {
        create_private_dir(dir)?;
        check_ours_or_empty(dir)?;
        let lock = lock_and_check_format(dir)?;
        let tables = Table::ALL.map(Table::folder);
        for folder in [BLOBS, PARTIAL].iter().chain(&tables) {
            create_private_dir(&dir.join(folder))?;
        }
        for leftover in list(&dir.join(PARTIAL))? {
            remove(&leftover)?;
        }
        let store = Self {
            dir: dir.to_owned(),
            leases: Leases::default(),
            references: Mutex::default(),
            sharing: None,
            database: None,
            _lock: lock,
        };
        store.note_unread_records()?;
        store.release_all_blobs()?;
        Ok(store)
    }

    /// The free bytes on the store's disk, and the disk's size.
    pub fn disk_space(&self) -> Result<(u64, u64), Error> {
        let disk = rustix::fs::statvfs(&self.dir);
        let disk = disk.map_err(|error| Error::io("measure", &self.dir)(error.into()))?;
        Ok((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
    }

    /// Replaces `path`, so that a crash leaves either the old bytes or the new.
    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let write = || {
            self.stage_durably(bytes)?.persist(path)?;
            sync_parent(path)
        };
        write().map_err(Error::io("write", path))
    }

    /// Creates `path` without waiting for the disk. An existing file is kept, as it may be durable.
    pub(crate) fn create_lazily(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let create = || match self.stage(bytes)?.persist_noclobber(path) {
            Err(it) if it.error.kind() != io::ErrorKind::AlreadyExists => Err(it.error),
            _ => Ok(()),
        };
        create().map_err(Error::io("write", path))
    }

    pub(crate) fn stage_durably(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let file = self.stage(bytes)?;
        file.as_file().sync_all()?;
        Ok(file)
    }

    pub(crate) fn stage(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(self.dir.join(PARTIAL))?;
        file.write_all(bytes)?;
        Ok(file)
    }
}

/// A store deletes files in some of its subfolders, so it must not take over a user's folder.
fn check_ours_or_empty(dir: &Path) -> Result<(), Error> {
    let is_empty = list(dir)?
        .iter()
        .all(|entry| entry.ends_with("lost+found") || entry.ends_with(KEYS_FOLDER));
    if is_empty || dir.join(FORMAT).is_file() {
        return Ok(());
    }
    Err(Error::Foreign(dir.to_owned()))
}

fn lock_and_check_format(dir: &Path) -> Result<File, Error> {
    let path = dir.join(FORMAT);
    let file = File::options()
        .read(true)
        .write(true)
        .truncate(false)
        .create(true)
        .open(&path)
        .map_err(Error::io("open", &path))?;
    let deadline = Instant::now() + LOCK_WAIT;
    let locked = loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_WAIT / 100),
            outcome => break outcome,
        }
    };
    locked.map_err(|error| match error {
        TryLockError::WouldBlock => Error::Busy(dir.to_owned()),
        TryLockError::Error(error) => Error::io("lock", &path)(error),
    })?;
    let stated = io::read_to_string(&file).map_err(Error::io("read", &path))?;
    match stated.trim() {
        FORMAT_VERSION => {}
        "" | "1" => file
            .write_all_at(format!("{FORMAT_VERSION}\n").as_bytes(), 0)
            .and_then(|()| file.sync_all())
            .and_then(|()| sync_parent(&path))
            .map_err(Error::io("write", &path))?,
        found => {
            return Err(Error::Format {
                dir: dir.to_owned(),
                found: found.to_owned(),
            });
        }
    }
    Ok(file)
}
