//! The executions of a store without a bucket. They are in SQLite rather than in a file each, so
//! that a write costs one sync, and concurrent writes share it.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OptionalExtension};

use crate::batching::Batcher;
use crate::files::{keys_in, remove, sync_parent};
use crate::{Error, Table, lock};

const FILE: &str = "executions.db";
const CREATION: &str = "
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE records (key TEXT PRIMARY KEY, json BLOB NOT NULL);
";
/// These write nothing to a database that has had them before, so it opens on a full disk.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
";
/// How many files are read before they are written to the database.
const IMPORTED_AT_ONCE: usize = 64;
/// With more writers at work than this, each spends far longer than [`COMMIT_DELAY`] between its
/// writes, in a task or in the queue for a core. The delay then costs little and saves most syncs.
const WRITERS_PER_CORE: usize = 8;
const COMMIT_DELAY: Duration = Duration::from_millis(2);

/// A record's key, with its JSON, or with `None` to remove it.
type Write = (String, Option<Vec<u8>>);

/// How many writes of executions' records have waited for how many syncs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Syncs {
    /// The writes. Removing many records together is one.
    pub writes: u64,
    /// The transactions, each of which syncs once.
    pub syncs: u64,
}

/// While it lives, the store expects further writes of an execution, which can share a sync.
#[derive(Debug, Clone, Default)]
pub struct ExpectedWriter(Arc<()>);

#[derive(Debug)]
pub(crate) struct Database {
    path: PathBuf,
    writer: Mutex<Connection>,
    /// A second connection, so that reads do not wait for a sync.
    reader: Mutex<Connection>,
    batcher: Batcher<Write>,
    /// Each writer that is expected holds a clone.
    pub expected: ExpectedWriter,
    cores: usize,
    writes: AtomicU64,
    syncs: AtomicU64,
}

impl Database {
    /// Opens the database in the store's folder, and moves into it the files of format 1.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        // SQLite would let every user read a new database. Its log takes the same mode.
        let mut options = File::options();
        let created = options.append(true).create(true).mode(0o600).open(&path);
        created.map(drop).map_err(Error::io("create", &path))?;
        let connect = || {
            let connection = Connection::open(&path)?;
            // The log's files then stay, and the next start needs no free space for them.
            connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            if !connection.table_exists(None, "records")? {
                connection.execute_batch(CREATION)?;
            }
            connection.execute_batch(SETTINGS)?;
            Ok(Mutex::new(connection))
        };
        let this = Self {
            writer: connect().map_err(failed(&path))?,
            reader: connect().map_err(failed(&path))?,
            batcher: Batcher::new(),
            expected: ExpectedWriter::default(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            writes: 0.into(),
            syncs: 0.into(),
            path,
        };
        sync_parent(&this.path).map_err(Error::io("sync", &this.path))?;
        let folder = dir.join(Table::Executions.folder());
        for keys in keys_in(&folder)?.chunks(IMPORTED_AT_ONCE) {
            let paths = Vec::from_iter(keys.iter().map(|key| folder.join(format!("{key}.json"))));
            let read = |path: &PathBuf| fs::read(path).map(Some).map_err(Error::io("read", path));
            let files: Vec<_> = paths.iter().map(read).collect::<Result<_, _>>()?;
            this.write(keys.iter().cloned().zip(files))?;
            paths.iter().try_for_each(|it| remove(it).map(drop))?;
            // A file that came back after a crash would replace a newer record.
            sync_parent(&paths[0]).map_err(Error::io("sync", &folder))?;
        }
        Ok(this)
    }

    /// Turns any database in the store's folder into files, which a bucket's session then uploads.
    pub fn dissolve(dir: &Path) -> Result<(), Error> {
        if !dir.join(FILE).exists() {
            return Ok(());
        }
        let (this, folder) = (Self::open(dir)?, dir.join(Table::Executions.folder()));
        for key in this.keys()? {
            // Under another name at first, so that no file is ever seen half written.
            let (partial, path) = (folder.join("partial"), folder.join(format!("{key}.json")));
            let json = this.get(&key)?.unwrap_or_default();
            let write = || {
                fs::write(&partial, json)?;
                File::open(&partial)?.sync_all()?;
                fs::rename(&partial, &path)
            };
            write().map_err(Error::io("write", &path))?;
        }
        sync_parent(&folder.join(FILE)).map_err(Error::io("sync", &folder))?;
        drop(this);
        for suffix in ["", "-wal", "-shm"] {
            remove(&dir.join(format!("{FILE}{suffix}")))?;
        }
        sync_parent(&folder).map_err(Error::io("sync", dir))
    }

    /// Returns once the disk has all of `writes`.
    pub fn write(&self, writes: impl IntoIterator<Item = Write>) -> Result<(), Error> {
        let sized = writes.into_iter().map(|write| {
            let bytes = write.1.as_ref().map_or(0, Vec::len);
            (write, bytes as u64)
        });
        self.writes.fetch_add(1, Relaxed);
        let commit = |batch| self.commit(batch).map_err(failed(&self.path));
        let is_crowded = Arc::strong_count(&self.expected.0) > WRITERS_PER_CORE * self.cores;
        let delay = COMMIT_DELAY * u32::from(is_crowded);
        (self.batcher.submit(sized, delay, commit, drop)).map_err(Error::Database)
    }

    fn commit(&self, batch: Vec<Write>) -> rusqlite::Result<()> {
        let mut connection = lock(&self.writer);
        let transaction = connection.transaction()?;
        for (key, json) in &batch {
            match json {
                Some(json) => transaction
                    .prepare_cached("INSERT OR REPLACE INTO records VALUES (?1, ?2)")?
                    .execute((key, json))?,
                None => transaction
                    .prepare_cached("DELETE FROM records WHERE key = ?1")?
                    .execute([key])?,
            };
        }
        transaction.commit()?;
        self.syncs.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        select(&lock(&self.reader), key).map_err(failed(&self.path))
    }

    /// Takes the locks once for all of `keys`.
    pub fn get_many(&self, keys: &[&str]) -> Vec<Result<Option<Vec<u8>>, Error>> {
        let connection = lock(&self.reader);
        // If it cannot begin, each read has a transaction, and any error, of its own.
        let _transaction = connection.unchecked_transaction();
        let read = |key: &&str| select(&connection, key).map_err(failed(&self.path));
        keys.iter().map(read).collect()
    }

    /// Sorted.
    pub fn keys(&self) -> Result<Vec<String>, Error> {
        let connection = lock(&self.reader);
        let read = || {
            let mut query = connection.prepare("SELECT key FROM records ORDER BY key")?;
            query
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()
        };
        read().map_err(failed(&self.path))
    }

    pub fn syncs(&self) -> Syncs {
        Syncs {
            writes: self.writes.load(Relaxed),
            syncs: self.syncs.load(Relaxed),
        }
    }
}

fn select(connection: &Connection, key: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    let mut query = connection.prepare_cached("SELECT json FROM records WHERE key = ?1")?;
    query.query_row([key], |row| row.get(0)).optional()
}

fn failed(path: &Path) -> impl Fn(rusqlite::Error) -> Error {
    move |error| Error::Database(format!("cannot use {}: {error}", path.display()))
}
