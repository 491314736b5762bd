//! Asynchronous invocations. An event is on disk from before its 202 until it has
//! succeeded, so it runs at least once. Only its key is held in memory.

mod dispatch;
mod record;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fcfaas_store::{Store, Table};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::background::blocking;
use crate::catalog::{Name, Target};
use crate::instance::Request;
use crate::refusal::{Throttled, TooDeep};
use crate::service::Service;
use crate::snapshot::Workshop;
use crate::uplink::MAX_DEPTH;
pub use dispatch::dispatch;
pub use record::EventRecord;
use schedule::Schedule;

/// Lambda's limit on an asynchronous request.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Events {
    /// By function, for those that have any.
    schedules: Mutex<HashMap<Name, Schedule>>,
    attention: Notify,
}

impl Events {
    /// Takes up the events in `store`. It blocks.
    pub fn open(store: &Store) -> Result<Self> {
        let (events, functions) = (Self::default(), store.keys(Table::Functions)?);
        for key in store.keys(Table::Events)? {
            match store.get::<EventRecord>(&key) {
                Ok(Some(record))
                    if functions
                        .binary_search(&record.function.to_string())
                        .is_ok() =>
                {
                    events.count(&key, &record, u64::MAX)?;
                    events.file(key, &record.function, record.due);
                }
                // Its function's deletion was cut short.
                Ok(_) => store.remove(Table::Events, &key)?,
                Err(error) => {
                    tracing::error!("passing over an event: {:#}", anyhow::Error::from(error))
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

    /// False if its function has been deleted since it was counted.
    fn file(&self, key: String, function: &Name, due: Option<Timestamp>) -> bool {
        let is_filed = self.with(function, |schedule| {
            schedule.has(&key).then(|| schedule.file(key, due))
        });
        self.attention.notify_one();
        is_filed.is_some()
    }

    fn with<T: Default>(&self, function: &Name, look: impl FnOnce(&mut Schedule) -> T) -> T {
        self.schedules
            .lock()
            .get_mut(function)
            .map(look)
            .unwrap_or_default()
    }

    /// Forgets a deleted function's events at once. The future removes them from the disk.
    pub fn discard_all(
        &self,
        workshop: &Arc<Workshop>,
        function: &Name,
    ) -> impl Future<Output = Result<()>> + use<> {
        let schedule = self.schedules.lock().remove(function).unwrap_or_default();
        remove(workshop, schedule.keys())
    }
}

impl Service {
    /// Once this returns, the event survives a crash. Not to be cancelled.
    pub async fn accept_event(&self, target: Target, request: Request) -> Result<()> {
        ensure!(request.depth <= MAX_DEPTH, TooDeep);
        let entry = self.function(&target.name)?;
        entry.record.resolve(target.qualifier.as_deref())?;
        let received = Timestamp::now();
        let key = format!("{:020}-{}", received.as_microsecond(), request.id);
        let record = EventRecord {
            request_id: request.id,
            function: target.name,
            function_id: entry.record.id.clone(),
            qualifier: target.qualifier,
            event: String::from_utf8(request.event.into())?,
            tenant_id: request.tenant,
            trace_id: request.trace_id,
            depth: request.depth,
            received,
            attempts: 0,
            due: Some(received),
            last_error: None,
        };
        let (function, limit) = (
            record.function.clone(),
            u64::from(self.config.event_backlog_mib.get()) << 20,
        );
        self.events.count(&key, &record, limit)?;
        let stored = self.store_event(key.clone(), record).await;
        stored.inspect_err(|_| self.events.with(&function, |it| it.forget(&key)))
    }

    /// The keys of a function's events, oldest first, each with whether it is running.
    pub fn event_keys(&self, function: &Name) -> Vec<(String, bool)> {
        self.events.with(function, |schedule| {
            let keys = schedule.keys().into_iter();
            keys.map(|key| (key.clone(), schedule.is_running(&key)))
                .collect()
        })
    }

    /// `None` if it has finished.
    pub async fn read_event(&self, key: &str) -> Result<Option<EventRecord>> {
        let (workshop, key) = (self.workshop.clone(), key.to_owned());
        blocking(move || Ok(workshop.store.get(&key)?)).await
    }

    /// Has each failed event start afresh, and counts them. Not to be cancelled.
    pub async fn retry_failed_events(&self, function: &Name) -> Result<usize> {
        let function_id = &self.function(function)?.record.id;
        let keys = self.events.with(function, |it| it.failed.clone());
        for key in &keys {
            let record = self.read_event(key).await?;
            if let Some(record) =
                record.filter(|_| self.events.with(function, |it| it.failed.remove(key)))
            {
                let received = Timestamp::now();
                let afresh = EventRecord {
                    received,
                    function_id: function_id.clone(),
                    attempts: 0,
                    due: Some(received),
                    ..record
                };
                let stored = self.store_event(key.clone(), afresh).await;
                stored.inspect_err(|_| {
                    self.events.file(key.clone(), function, None);
                })?;
            }
        }
        Ok(keys.len())
    }

    pub async fn discard_failed_events(&self, function: &Name) -> Result<usize> {
        let keys = self.events.with(function, |schedule| {
            let keys = Vec::from_iter(std::mem::take(&mut schedule.failed));
            keys.iter().for_each(|key| schedule.forget(key));
            keys
        });
        let count = keys.len();
        remove(&self.workshop, keys).await.map(|()| count)
    }

    async fn store_event(&self, key: String, record: EventRecord) -> Result<()> {
        let (function, due) = (record.function.clone(), record.due);
        write(&self.workshop, key.clone(), record).await?;
        if !self.events.file(key.clone(), &function, due) {
            remove(&self.workshop, vec![key]).await?;
        }
        Ok(())
    }
}

async fn write(workshop: &Arc<Workshop>, key: String, record: EventRecord) -> Result<()> {
    let workshop = workshop.clone();
    blocking(move || Ok(workshop.store.put(&key, &record)?)).await
}

fn remove(workshop: &Arc<Workshop>, keys: Vec<String>) -> impl Future<Output = Result<()>> + use<> {
    let workshop = workshop.clone();
    blocking(move || Ok(workshop.store.remove_many(Table::Events, &keys)?))
}
