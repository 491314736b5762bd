//! Asynchronous invocations. An event is stored from before its 202 until it has
//! succeeded, so it runs at least once. Only its key is held in memory.

mod accepting;
mod everywhere;
mod record;
mod schedule;
mod tally;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use accepting::check_caller_id;
pub use everywhere::Treatment;
use fcfaas_model::catalog::Name;
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, Result, ensure};
use fcfaas_store::Table;
use futures_util::TryFutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use record::{Condition, Ending, EventRecord, LastAnswer};
pub(crate) use schedule::{QUEUE_PLACES, Schedule};
pub use tally::EventTally;
use tokio::sync::{Notify, OwnedRwLockReadGuard, RwLock};
use tokio_util::sync::CancellationToken;

use crate::peers::Peers;
use crate::quotas::Quotas;
use crate::records::Records;
use crate::registry::Registry;

/// Lambda's limit on an asynchronous request.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

/// Events are refused while the disk has less than this free, or less than this fraction of itself.
/// The rest is for recording attempts, and for deploys.
const LEAST_FREE_BYTES: u64 = 1 << 30;
const LEAST_FREE_DIVISOR: u64 = 20;

#[derive(Default)]
struct Schedules {
    /// A schedule for each function that has events.
    by_function: HashMap<Name, Schedule>,
    /// The functions that may start an event, each with the time from which it may.
    by_next_start: BTreeSet<(Timestamp, Name)>,
}

pub struct Events {
    records: Records,
    registry: Arc<Registry>,
    /// The limit on one function's waiting and failed events.
    backlog_bytes: u64,
    quotas: Arc<Quotas>,
    pub(crate) peers: Arc<Peers>,
    schedules: Mutex<Schedules>,
    tallies: Mutex<HashMap<Name, EventTally>>,
    /// Locked by each task that may store an event. Cancelled when this host loses its events.
    tenure: Arc<RwLock<CancellationToken>>,
    /// Wakes the dispatcher.
    pub(crate) attention: Notify,
}

impl Events {
    /// Loads the schedules of the stored events. It blocks.
    pub fn open(
        records: Records,
        registry: Arc<Registry>,
        quotas: Arc<Quotas>,
        peers: Arc<Peers>,
        backlog_bytes: u64,
    ) -> Result<Arc<Self>> {
        let (schedules, tallies, tenure, attention) = Default::default();
        let events = Arc::new(Self {
            records,
            registry,
            quotas,
            backlog_bytes,
            peers,
            schedules,
            tallies,
            tenure,
            attention,
        });
        events.adopt(events.records.store.keys(Table::Events)?);
        Ok(events)
    }

    /// Schedules stored events that this host has not seen. It blocks.
    pub(crate) fn adopt(&self, keys: Vec<String>) {
        let (store, mut orphans) = (&self.records.store, Vec::new());
        for key in keys {
            match store.get::<EventRecord>(&key) {
                Ok(Some(record)) if store.has(Table::Functions, &record.function.to_string()) => {
                    self.with(&record.function, |it| it.count(key.clone(), record.bytes()));
                    self.file(key, &record.function, record.due);
                }
                // The event's host was lost during the deletion of its function.
                Ok(_) => orphans.push(key),
                Err(error) => tracing::error!("passing over an event: {}", Error::from(error)),
            }
        }
        if let Err(error) = store.remove_many(Table::Events, &orphans) {
            tracing::warn!(
                "cannot remove a deleted function's events: {}",
                Error::from(error)
            );
        }
    }

    /// Keeps [`Self::release_all`] waiting, so that no event is stored under a later session.
    pub(crate) async fn tenure(&self) -> OwnedRwLockReadGuard<CancellationToken> {
        self.tenure.clone().read_owned().await
    }

    /// Abandons the attempts under way, and forgets every event, as another host takes them over.
    pub(crate) async fn release_all(&self) {
        self.tenure().await.cancel();
        let mut tenure = self.tenure.write().await;
        let functions = Vec::from_iter(self.schedules.lock().by_function.keys().cloned());
        for function in functions {
            self.with(&function, |it| it.discard(false));
        }
        *tenure = CancellationToken::new();
    }

    pub(crate) fn check_disk_space(&self) -> Result<()> {
        let (free_bytes, disk_bytes) = self.records.store.disk_space()?;
        ensure!(
            free_bytes >= LEAST_FREE_BYTES.min(disk_bytes / LEAST_FREE_DIVISOR),
            Throttled::NoDiskSpace
        );
        Ok(())
    }

    /// Schedules a counted event. Returns false if its function has since been deleted.
    fn file(&self, key: String, function: &Name, due: Option<Timestamp>) -> bool {
        let is_filed = self.with(function, |schedule| {
            schedule.has(&key).then(|| schedule.file(key, due))
        });
        is_filed.is_some()
    }

    /// Every look at a schedule goes through here, which keeps the totals and the order of starts.
    pub(crate) fn with<T>(&self, function: &Name, look: impl FnOnce(&mut Schedule) -> T) -> T {
        let Schedules {
            by_function,
            by_next_start,
        } = &mut *self.schedules.lock();
        let schedule = by_function.entry(function.clone()).or_default();
        let (start_before, bytes_before) = (schedule.next_start(), schedule.bytes());
        let outcome = look(schedule);
        let (start, bytes) = (schedule.next_start(), schedule.bytes());
        if schedule.is_empty() {
            by_function.remove(function);
        }
        if bytes != bytes_before {
            self.quotas
                .count_events(&function.tenant, bytes_before, bytes);
        }
        if start != start_before {
            start_before.map(|it| by_next_start.remove(&(it, function.clone())));
            by_next_start.extend(start.map(|it| (it, function.clone())));
            self.attention.notify_one();
        }
        outcome
    }

    /// The function whose event may start first, and when.
    pub(crate) fn next_start(&self) -> Option<(Timestamp, Name)> {
        self.schedules.lock().by_next_start.first().cloned()
    }

    /// Forgets a function's events, or only its failed ones, at once. The future removes them from
    /// the disk, and gives their number.
    pub(crate) fn discard(
        &self,
        function: &Name,
        only_failed: bool,
    ) -> impl Future<Output = Result<usize>> + use<> {
        let keys = self.with(function, |it| it.discard(only_failed));
        let count = keys.len();
        self.remove(keys).map_ok(move |()| count)
    }

    /// The keys of a function's events on this host, oldest first, each with whether it is running.
    pub fn keys(&self, function: &Name) -> Vec<(String, bool)> {
        self.with(function, |schedule| {
            let keys = schedule.keys().into_iter();
            keys.map(|key| (key.clone(), schedule.is_running(&key)))
                .collect()
        })
    }

    /// `None` if the event has succeeded or been discarded.
    pub(crate) async fn read(&self, function: &Name, key: &str) -> Result<Option<EventRecord>> {
        let record: Option<EventRecord> = self.records.get(key).await?;
        Ok(
            match self.with(function, |it| it.unwritten.get(key).cloned()) {
                Some(progress) => record.map(|it| it.with_progress(progress)),
                None => record,
            },
        )
    }

    /// Stores the outcome of an attempt. If the disk refuses, the outcome is kept in memory, so that
    /// the event still runs out of attempts.
    pub(crate) async fn record_attempt(&self, key: &str, record: EventRecord) {
        let (function, progress) = (record.function.clone(), record.progress());
        self.with(&function, |it| {
            if it.has(key) {
                it.count(key.to_owned(), record.bytes());
            }
        });
        let stored = self.records.put(key, record).await;
        self.with(&function, |schedule| match &stored {
            Ok(_) => schedule.unwritten.remove(key),
            Err(_) => schedule.unwritten.insert(key.to_owned(), progress),
        });
        if let Err(error) = stored {
            tracing::error!(%function, "cannot store the outcome of an event: {error}");
        }
    }

    /// Schedules each failed event as if new, and returns their number. Not to be cancelled.
    async fn retry_failed(&self, function: &Name) -> Result<usize> {
        let _tenure = self.tenure().await;
        let keys = self.with(function, |it| it.failed.clone());
        for key in &keys {
            let function_id = &self.registry.function(function)?.record.id;
            let record = self.read(function, key).await?;
            if let Some(record) = record.filter(|_| self.with(function, |it| it.failed.remove(key)))
            {
                let afresh = record.renewed(function_id.clone(), Timestamp::now());
                let stored = self.store(key.clone(), afresh).await;
                stored.inspect_err(|_| {
                    self.file(key.clone(), function, None);
                })?;
            }
        }
        Ok(keys.len())
    }

    async fn store(&self, key: String, record: EventRecord) -> Result<()> {
        let (function, due) = (record.function.clone(), record.due);
        self.records.put(&key, record).await?;
        self.with(&function, |it| it.unwritten.remove(&key));
        if !self.file(key.clone(), &function, due) {
            self.remove(vec![key]).await?;
        }
        Ok(())
    }

    pub(crate) fn remove(&self, keys: Vec<String>) -> impl Future<Output = Result<()>> + use<> {
        self.records.remove_many(Table::Events, keys)
    }
}
