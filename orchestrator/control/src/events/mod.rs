//! Asynchronous invocations. An event is on disk from before its 202 until it has
//! succeeded, so it runs at least once. Only its key is held in memory.

mod record;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Name, Target};
use fcfaas_model::checks::check_depth;
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, Result};
use fcfaas_store::Table;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use record::EventRecord;
use schedule::Schedule;
use tokio::sync::Notify;

use crate::records::Records;
use crate::registry::Registry;

/// Lambda's limit on an asynchronous request.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

pub struct Events {
    records: Records,
    registry: Arc<Registry>,
    /// The limit on one function's waiting and failed events.
    backlog_bytes: u64,
    /// A schedule for each function that has events.
    pub(crate) schedules: Mutex<HashMap<Name, Schedule>>,
    /// Wakes the dispatcher.
    pub(crate) attention: Notify,
}

impl Events {
    /// Loads the schedules of the stored events. It blocks.
    pub fn open(
        records: Records,
        registry: Arc<Registry>,
        backlog_bytes: u64,
    ) -> Result<Arc<Self>> {
        let (schedules, attention) = Default::default();
        let events = Arc::new(Self {
            records,
            registry,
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
                    events.count(&key, &record, u64::MAX)?;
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

    fn count(&self, key: &str, record: &EventRecord, limit: u64) -> Result<(), Throttled> {
        let mut schedules = self.schedules.lock();
        let schedule = schedules.entry(record.function.clone()).or_default();
        if schedule.bytes() >= limit {
            return Err(Throttled::TooManyEvents);
        }
        schedule.count(key.to_owned(), record.bytes());
        Ok(())
    }

    /// Schedules a counted event. Returns false if its function has since been deleted.
    fn file(&self, key: String, function: &Name, due: Option<Timestamp>) -> bool {
        let is_filed = self.with(function, |schedule| {
            schedule.has(&key).then(|| schedule.file(key, due))
        });
        self.attention.notify_one();
        is_filed.is_some()
    }

    pub(crate) fn with<T: Default>(
        &self,
        function: &Name,
        look: impl FnOnce(&mut Schedule) -> T,
    ) -> T {
        let mut schedules = self.schedules.lock();
        schedules.get_mut(function).map(look).unwrap_or_default()
    }

    /// Forgets a deleted function's events at once. The future removes them from the disk.
    pub fn discard_all(&self, function: &Name) -> impl Future<Output = Result<()>> + use<> {
        let schedule = self.schedules.lock().remove(function).unwrap_or_default();
        self.remove(schedule.keys())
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
        self.count(&key, &record, self.backlog_bytes)?;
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
    pub async fn read(&self, key: &str) -> Result<Option<EventRecord>> {
        self.records.get(key).await
    }

    /// Schedules each failed event as if new, and returns their number. Not to be cancelled.
    pub async fn retry_failed(&self, function: &Name) -> Result<usize> {
        let function_id = &self.registry.function(function)?.record.id;
        let keys = self.with(function, |it| it.failed.clone());
        for key in &keys {
            let record = self.read(key).await?;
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

    pub async fn discard_failed(&self, function: &Name) -> Result<usize> {
        let keys = self.with(function, |schedule| {
            let keys = Vec::from_iter(std::mem::take(&mut schedule.failed));
            keys.iter().for_each(|key| schedule.forget(key));
            keys
        });
        let count = keys.len();
        self.remove(keys).await.map(|()| count)
    }

    async fn store(&self, key: String, record: EventRecord) -> Result<()> {
        let (function, due) = (record.function.clone(), record.due);
        self.records.put(&key, record).await?;
        if !self.file(key.clone(), &function, due) {
            self.remove(vec![key]).await?;
        }
        Ok(())
    }

    pub(crate) fn remove(&self, keys: Vec<String>) -> impl Future<Output = Result<()>> + use<> {
        self.records.remove_many(Table::Events, keys)
    }
}
