//! The events and executions that this host holds for a bucket. The bucket has them in the host's
//! log, and the folder `held/` has a copy of each, which need not survive a crash.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use serde_json::value::RawValue;
use tempfile::TempPath;

use crate::files::remove;
use crate::work_log::{BATCH_BYTES, WorkLog, Writes};
use crate::{Bucket, Error, Store, lock};

pub(crate) const HELD: &str = "held";

/// A record's name in the log, with its new file as JSON and on disk, or `None` to remove it.
type Write = (String, Option<(Box<RawValue>, TempPath)>);
/// The reason, if a batch failed.
type Outcome = Arc<OnceLock<Option<String>>>;

#[derive(Debug)]
pub(crate) struct Held {
    dir: PathBuf,
    queue: Mutex<Queue>,
    batch_ended: Condvar,
    log: Mutex<Log>,
    /// Whether the last batch failed. It may yet arrive, until another voids it.
    pub is_in_doubt: AtomicBool,
    /// Whether the log has been fenced, or the folder no longer matches it.
    pub is_over: AtomicBool,
}

/// Writes that arrive during one batch go into the next together.
#[derive(Debug, Default)]
struct Queue {
    waiting: VecDeque<(Write, Outcome)>,
    has_writer: bool,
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
            queue: Mutex::default(),
            batch_ended: Condvar::new(),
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
            let write = (name, json.zip(file.map(|it| it.into_temp_path())));
            Ok((write, Outcome::default()))
        };
        let writes: Vec<_> = records
            .into_iter()
            .map(stage)
            .collect::<Result<_, Error>>()?;
        let outcomes = Vec::from_iter(writes.iter().map(|(_, it)| it.clone()));
        let mut queue = lock(&self.queue);
        queue.waiting.extend(writes);
        while outcomes.last().is_some_and(|it| it.get().is_none()) {
            if std::mem::replace(&mut queue.has_writer, true) {
                queue = (self.batch_ended.wait(queue)).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let (batch, mut waiting): (_, Vec<_>) = queue.take_batch().into_iter().unzip();
            drop(queue);
            let failure = self.store(bucket, &mut lock(&self.log), batch).err();
            queue = lock(&self.queue);
            if failure.is_some() {
                // The rest fail too, rather than each wait for a time-out.
                let (rest, theirs): (Vec<_>, Vec<_>) = queue.waiting.drain(..).unzip();
                self.owe_removals(&mut lock(&self.log), &rest);
                waiting.extend(theirs);
            }
            for outcome in waiting {
                outcome.get_or_init(|| failure.as_ref().map(Error::to_string));
            }
            queue.has_writer = false;
            self.batch_ended.notify_all();
        }
        match outcomes.iter().find_map(|it| it.get()?.clone()) {
            Some(reason) => Err(Error::NotStored(reason)),
            None => Ok(()),
        }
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

impl Queue {
    fn take_batch(&mut self) -> Vec<(Write, Outcome)> {
        let mut bytes = 0;
        let has_room = |((_, record), _): &&(Write, Outcome)| {
            let before = bytes;
            bytes += record.as_ref().map_or(0, |(it, _)| it.get().len() as u64);
            before < BATCH_BYTES
        };
        let count = self.waiting.iter().take_while(has_room).count();
        self.waiting.drain(..count).collect()
    }
}

pub(crate) fn read_json(path: &Path) -> Result<Box<RawValue>, Error> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    serde_json::from_slice(&bytes).map_err(Error::record(path))
}
