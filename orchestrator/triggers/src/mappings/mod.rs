//! Event source mappings, which give a queue's messages to a function in batches.
//!
//! The queue is the only store. A message is deleted once the function has taken it, so a crash at
//! any point leaves it to be received again.

mod batch;
mod filter;
mod hidden;
mod poller;
mod room;
mod worker;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fcfaas_aws::MAX_MESSAGES;
use fcfaas_control::Control;
use fcfaas_model::catalog::{MappingRecord, Name, new_id, tags};
use fcfaas_model::checks::in_range;
use fcfaas_model::error::{Conflict, NotFound, Rejected};
use fcfaas_model::principal::Principal;
use fcfaas_model::{Context, Error, ErrorKind, Result, ensure, require};
use filter::Filters;
use jiff::Timestamp;
use parking_lot::Mutex;
use poller::Poller;
pub use poller::Status;
use room::Room;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The limit for one tenant. Each mapping keeps a connection open on every host.
const MAX_MAPPINGS: usize = 1000;
/// The fraction of the memory budget that one tenant's received messages may take.
const HELD_DIVISOR: u64 = 32;

pub struct Mappings {
    control: Arc<Control>,
    pollers: Arc<Mutex<BTreeMap<Name, Weak<Poller>>>>,
    /// Held from the check that a mapping is new until it is stored.
    creating: tokio::sync::Mutex<()>,
}

impl Mappings {
    pub(crate) fn new(control: Arc<Control>) -> Self {
        let (pollers, creating) = Default::default();
        Self {
            control,
            pollers,
            creating,
        }
    }

    pub(crate) fn start(&self, tasks: &TaskTracker, stopping: &CancellationToken) {
        let (control, pollers) = (self.control.clone(), self.pollers.clone());
        let lifetime = (tasks.clone(), stopping.clone());
        let catalog = &self.control.catalogs.mappings;
        crate::follow_each(catalog, (tasks, stopping), move |key, record| {
            let mut pollers = pollers.lock();
            pollers.retain(|_, it| it.strong_count() > 0);
            let sibling = pollers.iter().find(|(other, _)| other.tenant == key.tenant);
            let room = match sibling.and_then(|(_, it)| it.upgrade()) {
                Some(sibling) => sibling.room.clone(),
                None => Room::new(control.scheduler.budget.total_bytes / HELD_DIVISOR),
            };
            let poller = Poller::new(control.clone(), key.clone(), record, room, lifetime.clone());
            pollers.insert(key, Arc::downgrade(&poller));
            worker::work(poller)
        });
    }

    /// The mappings that `principal` sees, in order of key. A key's short name is the UUID.
    pub fn list(&self, principal: &Principal) -> Vec<(Name, Arc<MappingRecord>)> {
        (self.control.catalogs.mappings).select(|key, _| principal.sees(&key.tenant))
    }

    pub fn find(&self, principal: &Principal, uuid: &str) -> Result<(Name, Arc<MappingRecord>)> {
        let is_it = |key: &Name, _: &_| key.short == uuid && principal.sees(&key.tenant);
        let found = self.control.catalogs.mappings.select(is_it).pop();
        Ok(found.ok_or_else(|| missing(uuid))?)
    }

    /// How the mapping has fared on this host.
    pub fn status(&self, key: &Name) -> Status {
        let poller = self.pollers.lock().get(key).and_then(Weak::upgrade);
        (poller.map(|it| it.status.lock().clone())).unwrap_or_default()
    }

    /// Fails unless the function's role can find the queue. Not to be cancelled.
    pub async fn create(&self, record: MappingRecord) -> Result<(Name, Arc<MappingRecord>)> {
        check(&record)?;
        let key = Name::new(&new_id(), &record.function.name.tenant);
        self.control.quotas.count_deploy(&key.tenant)?;
        let found = poller::connect(&self.control, &record).await;
        found.map_err(|error| match error.kind {
            ErrorKind::NotFound => error,
            _ => (error.with_kind(ErrorKind::Rejected))
                .context(format!("cannot use {}", record.queue)),
        })?;
        let _creating = self.creating.lock().await;
        let stored = self.store(&key, |_| {
            let count = self.list(&Principal::Tenant(key.tenant.clone())).len();
            let limit = format!("a tenant can have at most {MAX_MAPPINGS} mappings");
            ensure!(count < MAX_MAPPINGS, Rejected(limit));
            Ok(record.clone())
        });
        let stored = stored.await?;
        Ok((key, stored))
    }

    /// Not to be cancelled.
    pub async fn change(
        &self,
        key: &Name,
        edit: impl Fn(&mut MappingRecord) -> Result<()>,
    ) -> Result<Arc<MappingRecord>> {
        self.control.quotas.count_deploy(&key.tenant)?;
        let stored = self.store(key, |old| {
            let mut record = old.ok_or_else(|| missing(&key.short))?;
            edit(&mut record)?;
            check(&record)?;
            record.modified = Timestamp::now();
            Ok(record)
        });
        stored.await
    }

    /// Running batches finish. Not to be cancelled.
    pub async fn delete(&self, key: &Name) -> Result<()> {
        let catalog = &self.control.catalogs.mappings;
        let removal = self.control.installer.revise(catalog, key, |_| Ok(None));
        removal.await.map(drop)
    }

    async fn store(
        &self,
        key: &Name,
        make: impl Fn(Option<MappingRecord>) -> Result<MappingRecord>,
    ) -> Result<Arc<MappingRecord>> {
        let catalog = &self.control.catalogs.mappings;
        let stored = self.control.installer.revise(catalog, key, |old| {
            let new = make(old)?;
            let twins = catalog.select(|other, it| {
                other != key && (&it.queue, &it.function) == (&new.queue, &new.function)
            });
            match twins.first() {
                None => Ok(Some(new)),
                Some((twin, _)) => Err(Error::from(Conflict(format!(
                    "this queue and function have a mapping already; update or delete {}",
                    twin.short
                )))),
            }
        });
        stored.await?.context("the mapping was not stored")
    }
}

fn missing(uuid: &str) -> NotFound {
    NotFound(format!(
        "there is no mapping {uuid:.64}; `fcfaas queue list` shows what there is"
    ))
}

fn check(record: &MappingRecord) -> Result<(), Rejected> {
    in_range("BatchSize", record.batch_size, 1..=10_000)?;
    let window = record.window_seconds;
    in_range("MaximumBatchingWindowInSeconds", window, 0..=300)?;
    (record.max_concurrency).map_or(Ok(()), |it| in_range("MaximumConcurrency", it, 1..=1000))?;
    let needs_one_call = record.batch_size as usize <= MAX_MESSAGES;
    require!(
        !record.queue.is_fifo() || needs_one_call && window == 0,
        "a FIFO queue's batches have at most {MAX_MESSAGES} messages, and no batching window"
    );
    require!(
        needs_one_call || window > 0,
        "a batch of more than {MAX_MESSAGES} messages needs a batching window of at least 1 second"
    );
    Filters::parse(&record.filters)?;
    tags::check_of_mapping(&record.tags)
}
