//! The events and executions that this host holds for a bucket. The bucket has them in the host's
//! log, and the folder `held/` has a copy of each, which need not survive a crash.

use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::value::RawValue;
use tempfile::TempPath;

use crate::batching::{BATCH_BYTES, Batcher};
use crate::files::remove;
use crate::work_log::{WorkLog, Writes};
use crate::{Bucket, Error, Store, lock};

pub(crate) const HELD: &str = "held";

/// A record's name in the log, with its new file as JSON and on disk, or `None` to remove it.
type Write = (String, Option<(Box<RawValue>, TempPath)>);

#[derive(Debug)]
pub(crate) struct Held {
    dir: PathBuf,
    batcher: Batcher<Write>,
    log: Mutex<Log>,
    /// Whether the last batch failed. It may yet arrive, until another voids it.
    pub is_in_doubt: AtomicBool,
    /// Whether the log has been fenced, or the folder no longer matches it.
    pub is_over: AtomicBool,
}

#[derive(Debug)]
struct Log {
    stored: WorkLog,
    /// Removals that the bucket lacks. Each batch tries them again.
    owed_removals: Vec<String>,
}

impl Held {
    pub fn new(dir: PathBuf, owner: &str) -> Self {
        let (stored, owed_removals) = (WorkLog::of(owner), Vec::new());
        Self {
            dir,
            batcher: Batcher::new(),
            log: Mutex::new(Log {
                stored,
                owed_removals,
            }),
            is_in_doubt: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        lock(&self.log).stored.has(name)
    }

    /// Returns once the bucket has all of `records`. If that fails, a removal still takes effect
    /// on this host, and in the bucket with the next batch.
    pub fn write(
        &self,
        (store, bucket): (&Store, &Bucket),
        records: impl IntoIterator<Item = (String, Option<Box<RawValue>>)>,
    ) -> Result<(), Error> {
        // Staged first, so that a full disk refuses a record before the bucket has it.
        let stage = |(name, json): (String, Option<Box<RawValue>>)| {
            let file = json.as_ref().map(|it| store.stage(it.get().as_bytes()));
            let file = file
                .transpose()
                .map_err(Error::io("write", &self.path(&name)))?;
            let bytes = json.as_ref().map_or(0, |it| it.get().len() as u64);
            Ok(((name, json.zip(file.map(|it| it.into_temp_path()))), bytes))
        };
        let writes: Vec<_> = records
            .into_iter()
            .map(stage)
            .collect::<Result<_, Error>>()?;
        let stored = self.batcher.submit(
            writes,
            Duration::ZERO,
            |batch| self.store(bucket, &mut lock(&self.log), batch),
            |rest| self.owe_removals(&mut lock(&self.log), &rest),
        );
        stored.map_err(Error::NotStored)
    }

    fn store(&self, bucket: &Bucket, log: &mut Log, batch: Vec<Write>) -> Result<(), Error> {
        self.owe_removals(log, &batch);
        let mut writes = Writes::from_iter(log.owed_removals.iter().map(|it| (it.clone(), None)));
        let mut files = Vec::new();
        for (name, record) in batch {
            let (json, file) = record.unzip();
            files.push((self.path(&name), file));
            writes.insert(name, json);
        }
        self.append(bucket, log, &writes)?;
        for (path, file) in files {
            let is_done = match file {
                Some(file) => file.persist(path).is_ok(),
                None => remove(&path).is_ok(),
            };
            // The next session reads the record from the bucket.
            self.is_over.fetch_or(!is_done, SeqCst);
        }
        Ok(())
    }

    fn owe_removals(&self, log: &mut Log, writes: &[Write]) {
        for (name, _) in writes.iter().filter(|(_, record)| record.is_none()) {
            let _removed_again_once_stored = remove(&self.path(name));
            log.owed_removals.push(name.clone());
        }
    }

    /// `writes` must include the owed removals.
    fn append(&self, bucket: &Bucket, log: &mut Log, writes: &Writes) -> Result<(), Error> {
        let outcome = match self.is_over.load(SeqCst) {
            true => Err(Error::Ousted),
            false => log.stored.append(bucket, writes),
        };
        self.is_in_doubt.store(outcome.is_err(), SeqCst);
        (self.is_over).fetch_or(matches!(outcome, Err(Error::Ousted)), SeqCst);
        outcome.map(|()| log.owed_removals.clear())
    }

    /// Settles a failed batch, rewrites the oldest records if the log is mostly waste, and deletes
    /// obsolete batches. Returns whether there may be more to rewrite.
    pub fn tidy(&self, bucket: &Bucket) -> Result<bool, Error> {
        let mut log = lock(&self.log);
        let mut writes = Writes::from_iter(log.owed_removals.iter().map(|it| (it.clone(), None)));
        for name in log.stored.stragglers(BATCH_BYTES) {
            if let Entry::Vacant(place) = writes.entry(name) {
                let json = read_json(&self.path(place.key()));
                let json = json.inspect_err(|_| self.is_over.store(true, SeqCst))?;
                place.insert(Some(json));
            }
        }
        if !writes.is_empty() || self.is_in_doubt.load(SeqCst) {
            self.append(bucket, &mut log, &writes)?;
        }
        let obsolete = log.stored.take_obsolete();
        drop(log);
        // The heir of this log deletes any that remain.
        bucket.delete_all(obsolete).map(|()| !writes.is_empty())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.json"))
    }
}

pub(crate) fn read_json(path: &Path) -> Result<Box<RawValue>, Error> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    serde_json::from_slice(&bytes).map_err(Error::record(path))
}
