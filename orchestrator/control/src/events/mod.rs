//! Asynchronous invocations. An event is on disk from before its 202 until it has
//! succeeded, so it runs at least once. Only its key is held in memory.

mod record;
mod schedule;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Name, Target};
use fcfaas_model::checks::check_depth;
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, Result, ensure};
use fcfaas_store::Table;
use futures_util::TryFutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use record::EventRecord;
pub(crate) use schedule::{QUEUE_PLACES, Schedule};
use tokio::sync::Notify;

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
    schedules: Mutex<Schedules>,
    /// Wakes the dispatcher.
    pub(crate) attention: Notify,
}

impl Events {
    /// Loads the schedules of the stored events. It blocks.
    pub fn open(
        records: Records,
        registry: Arc<Registry>,
        quotas: Arc<Quotas>,
        backlog_bytes: u64,
    ) -> Result<Arc<Self>> {
        let (schedules, attention) = Default::default();
        let events = Arc::new(Self {
            records,
            registry,
            quotas,
            backlog_bytes,
            schedules,
            attention,
        });
        let store = &events.records.store;
        let functions = store.keys(Table::Functions)?;
        let is_recorded = |name: &Name| functions.binary_search(&name.to_string()).is_ok();
        for key in store.keys(Table::Events)? {
            match store.get::<EventRecord>(&key) {
                Ok(Some(record)) if is_recorded(&record.function) => {
                    events.with(&record.function, |it| it.count(key.clone(), record.bytes()));
                    events.file(key, &record.function, record.due);
                }
                // A crash interrupted the deletion of the event's function.
                Ok(_) => store.remove(Table::Events, &key)?,
                Err(error) => {
                    tracing::error!("passing over an event: {}", Error::from(error))
                }
            }
        }
        Ok(events)
    }

    /// Counts a new event, unless it would pass a limit on storage.
    fn count(&self, key: &str, record: &EventRecord) -> Result<()> {
        let (free_bytes, disk_bytes) = self.records.store.disk_space()?;
        ensure!(
            free_bytes >= LEAST_FREE_BYTES.min(disk_bytes / LEAST_FREE_DIVISOR),
            Throttled::NoDiskSpace
        );
        self.with(&record.function, |schedule| {
            ensure!(
                schedule.bytes() < self.backlog_bytes,
                Throttled::TooManyEvents
            );
            (self.quotas).check_room_for_event(&record.function.tenant, record.bytes())?;
            schedule.count(key.to_owned(), record.bytes());
            Ok(())
        })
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
    pub fn discard(
        &self,
        function: &Name,
        only_failed: bool,
    ) -> impl Future<Output = Result<usize>> + use<> {
        let keys = self.with(function, |it| it.discard(only_failed));
        let count = keys.len();
        self.remove(keys).map_ok(move |()| count)
    }

    /// Once this returns, the event survives a crash. Not to be cancelled.
    pub async fn accept(&self, target: Target, request: Request) -> Result<()> {
        check_depth(request.depth)?;
        let entry = self.registry.function(&target.name)?;
        entry.record.resolve(target.qualifier.as_deref())?;
        let received = Timestamp::now();
        let key = format!("{:020}-{}", received.as_microsecond(), request.id);
        let record = EventRecord {
            request_id: request.id,
            function: target.name,
            function_id: entry.record.id.clone(),
            qualifier: target.qualifier,
            event: String::from_utf8(request.event.into()).map_err(Error::host)?,
            tenant_id: request.caller_id,
            trace_id: request.trace_id,
            depth: request.depth,
            received,
            attempts: 0,
            due: Some(received),
            last_error: None,
        };
        let function = record.function.clone();
        self.count(&key, &record)?;
        let stored = self.store(key.clone(), record).await;
        stored.inspect_err(|_| self.with(&function, |it| it.forget(&key)))
    }

    /// The keys of a function's events, oldest first, each with whether it is running.
    pub fn keys(&self, function: &Name) -> Vec<(String, bool)> {
        self.with(function, |schedule| {
            let keys = schedule.keys().into_iter();
            keys.map(|key| (key.clone(), schedule.is_running(&key)))
                .collect()
        })
    }

    /// `None` if the event has succeeded or been discarded.
    pub async fn read(&self, function: &Name, key: &str) -> Result<Option<EventRecord>> {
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
    pub async fn retry_failed(&self, function: &Name) -> Result<usize> {
        let function_id = &self.registry.function(function)?.record.id;
        let keys = self.with(function, |it| it.failed.clone());
        for key in &keys {
            let record = self.read(function, key).await?;
            if let Some(record) = record.filter(|_| self.with(function, |it| it.failed.remove(key)))
            {
                let received = Timestamp::now();
                let afresh = EventRecord {
                    received,
                    function_id: function_id.clone(),
                    attempts: 0,
                    due: Some(received),
                    ..record
                };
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
