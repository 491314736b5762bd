//! Changing a function's record, first on disk and then in what serves.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fcfaas_store::{Error as StoreError, Table};
use futures_util::future::{OptionFuture, join_all};
use tokio::task::JoinHandle;

use super::{Entry, Index, Service, collect_garbage};
use crate::background::blocking;
use crate::catalog::{FunctionRecord, LATEST, Name, State, Target, VersionId};
use crate::deployment::Deployment;
use crate::function::Function;
use crate::log_files::Owner;
use crate::refusal::{Conflict, NotFound, Rejected};
use crate::scheduler::Pool;
use crate::workload::Workload;

/// How long a change waits for the instances that it retires.
const RETIRING: Duration = Duration::from_secs(2);
/// At a change, while other hosts change the same function.
const ATTEMPTS: u32 = 5;
const LOST: &str = "its record in the S3 bucket is damaged; run `fcfaas deploy`, or delete it";

impl Service {
    /// Applies `edit` to a function's record, whole or not at all. Not to be cancelled.
    pub async fn change<T>(
        self: &Arc<Self>,
        name: &Name,
        edit: impl FnOnce(&mut FunctionRecord) -> Result<T>,
    ) -> Result<(Arc<Entry>, T)> {
        let mut edit = Some(edit);
        self.commit(name, None, |record| {
            let (mut record, edit) = (record?, edit.take().ok_or(StoreError::Overtaken)?);
            let is_lost = self
                .workshop
                .store
                .is_lost(Table::Functions, &name.to_string());
            ensure!(!is_lost, Conflict(LOST.to_owned()));
            let outcome = edit(&mut record)?;
            Ok((record, outcome))
        })
        .await
    }

    /// Records what `make` gives, which runs again if another host comes between. `proved` serves
    /// if the record has its version.
    pub(super) async fn commit<T>(
        self: &Arc<Self>,
        name: &Name,
        proved: Option<Deployment>,
        mut make: impl FnMut(Result<FunctionRecord, NotFound>) -> Result<(FunctionRecord, T)>,
    ) -> Result<(Arc<Entry>, T)> {
        // First, so that no host finds the version without its snapshot.
        OptionFuture::from(proved.as_ref().map(Deployment::offer)).await;
        let mut attempts = 1..ATTEMPTS;
        let (changing, record, outcome) = loop {
            let changing = self.begin_change().await?;
            let (record, outcome) = self.revise(name, &mut make)?;
            let workshop = self.workshop.clone();
            let put = move || {
                Ok(workshop
                    .store
                    .put(&record.name.to_string(), &record)
                    .map(|()| record))
            };
            match blocking(put).await? {
                Err(StoreError::Overtaken) if attempts.next().is_some() => {}
                record => break (changing, record?, outcome),
            }
        };
        let (entry, replaced) = self.install(record, proved);
        self.refresh_workflows(name, true);
        drop(changing);

        let was_there = |pool: &Arc<Pool>| replaced.as_ref().is_some_and(|old| old.has(pool));
        for pool in entry.pools.values().filter(|pool| !was_there(pool)) {
            match pool.deployment.snapshot() {
                Some(snapshot) => pool.deployment.persist(snapshot).await,
                None => self.prepare(pool),
            }
        }
        self.workshop.ledger.attention.notify_one();
        self.wind_up(replaced, Some(&entry)).await;
        Ok((entry, outcome))
    }

    fn revise<T>(
        &self,
        name: &Name,
        make: impl FnOnce(Result<FunctionRecord, NotFound>) -> Result<(FunctionRecord, T)>,
    ) -> Result<(FunctionRecord, T)> {
        let old = self.function(name).map(|entry| entry.record.clone());
        let concurrency =
            |it: &FunctionRecord| it.check_concurrency(self.config.max_instances.get());
        // A lowered limit must not stand in the way of other changes.
        let was_within_limits = old.as_ref().ok().is_none_or(|old| concurrency(old).is_ok());
        let (record, outcome) = make(old)?;
        if was_within_limits {
            concurrency(&record).map_err(Rejected)?;
        }
        Ok((record, outcome))
    }

    /// Makes `record` the one that serves. Gives its entry, and the one that it replaces.
    pub(super) fn install(
        &self,
        record: FunctionRecord,
        mut proved: Option<Deployment>,
    ) -> (Arc<Entry>, Option<Arc<Entry>>) {
        let old = self.function(&record.name).ok();
        let log = old.as_ref().map(|old| old.log.clone());
        let log = log
            .or(proved.as_ref().map(|it| it.log.clone()))
            .unwrap_or_default();
        if old.is_none() {
            self.log_files.follow(Owner::Function(&record.name), &log);
        }
        let mut pools = BTreeMap::new();
        for (id, version) in record
            .all_versions()
            .filter(|(_, it)| it.state == State::Active)
        {
            let is_it = |it: &Workload| it.version() == id && it.revision() == version.revision;
            let kept = old.as_ref().and_then(|old| old.pools.get(&id));
            let pool = match kept.filter(|pool| is_it(&pool.deployment.workload)) {
                Some(pool) => pool.clone(),
                None => {
                    let deployment =
                        proved.take_if(|it| is_it(&it.workload)).unwrap_or_else(|| {
                            let function = Function::new(&record.name, id, version.clone());
                            Deployment::reopen(self.workshop.clone(), function.into(), log.clone())
                        });
                    Pool::new(deployment, self.roster.clone(), &self.config)
                }
            };
            pool.keep_warm(record.min_warm(id));
            pools.insert(id, pool);
        }
        let entry = Arc::new(Entry {
            in_flight: old
                .as_ref()
                .map(|old| old.in_flight.clone())
                .unwrap_or_default(),
            record,
            pools,
            log,
        });
        self.index.write().insert(entry.clone());
        self.changed.notify_waiters();
        (entry, old)
    }

    /// Requests in flight still finish. Not to be cancelled.
    pub async fn delete(self: &Arc<Self>, name: &Name) -> Result<()> {
        let changing = self.begin_change().await?;
        // The store decides, so that a function with a damaged record can go too.
        ensure!(self.is_recorded(name).await?, NotFound::named(name));
        let (workshop, key) = (self.workshop.clone(), name.to_string());
        blocking(move || Ok(workshop.store.remove(Table::Functions, &key)?)).await?;
        let forgotten = self.forget(name, true);
        drop(changing);
        forgotten.await
    }

    /// Stops serving a function whose record has gone. The caller is `changing`, but need not be
    /// for what this gives. `is_ours` is as for [`Self::refresh_workflows`].
    pub(super) fn forget(
        self: &Arc<Self>,
        name: &Name,
        is_ours: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (this, removed) = (self.clone(), self.index.write().remove(name));
        self.log_files.remove(Owner::Function(name));
        self.refresh_workflows(name, is_ours);
        self.changed.notify_waiters();
        let discarded = self.events.discard_all(&self.workshop, name);
        tracing::info!(function = %name, "deleted");
        async move {
            this.wind_up(removed, None).await;
            discarded.await
        }
    }

    /// The function, once `is_ready`; `None` if that takes longer than `patience`.
    pub(super) async fn wait_until(
        &self,
        name: &Name,
        patience: Duration,
        is_ready: impl Fn(&FunctionRecord) -> bool,
    ) -> Result<Option<Arc<Entry>>, NotFound> {
        let wait = async {
            loop {
                let changed = pin!(self.changed.notified());
                let entry = self.function(name)?;
                if is_ready(&entry.record) {
                    return Ok(entry);
                }
                changed.await;
            }
        };
        tokio::time::timeout(patience, wait).await.ok().transpose()
    }

    /// Retires the pools of `old` that `new` lacks, and drops the snapshots of deleted versions.
    pub(super) async fn wind_up(&self, old: Option<Arc<Entry>>, new: Option<&Entry>) {
        let pools = old.into_iter().flat_map(|old| old.pools.clone());
        let mut retiring = Vec::new();
        for (id, pool) in pools.filter(|(_, pool)| new.is_none_or(|new| !new.has(pool))) {
            if new.is_none_or(|new| !new.pools.contains_key(&id)) {
                self.drop_snapshot(&pool).await;
            }
            retiring.push(self.retire(pool));
        }
        let _ = tokio::time::timeout(RETIRING, join_all(retiring)).await;
        self.tidy();
    }

    pub(super) async fn drop_snapshot(&self, pool: &Pool) {
        let (workshop, key) = (self.workshop.clone(), pool.deployment.workload.key());
        // The next start drops it otherwise.
        let _ = blocking(move || Ok(workshop.store.remove(Table::Snapshots, &key)?)).await;
    }

    pub(super) fn retire(&self, pool: Arc<Pool>) -> JoinHandle<()> {
        pool.retire();
        let workshop = self.workshop.clone();
        self.retiring.spawn(async move {
            pool.drained().await;
            let _ = tokio::task::spawn_blocking(move || {
                drop(pool);
                collect_garbage(&workshop.store);
            })
            .await;
        })
    }

    /// Puts `new` in the place of `old`, unless that has gone.
    pub(super) async fn replace_pool(&self, id: VersionId, old: &Arc<Pool>, new: Arc<Pool>) {
        let _changing = self.changing.lock().await;
        let entry = self.function(old.deployment.workload.name()).ok();
        let Some(entry) = entry.filter(|entry| entry.has(old)) else {
            return;
        };
        new.keep_warm(entry.record.min_warm(id));
        let mut entry = Entry::clone(&entry);
        entry.pools.insert(id, new);
        self.index.write().insert(Arc::new(entry));
        self.retire(old.clone());
    }
}

impl Entry {
    fn has(&self, pool: &Arc<Pool>) -> bool {
        let own = self.pools.get(&pool.deployment.workload.version());
        own.is_some_and(|own| Arc::ptr_eq(own, pool))
    }
}

impl Index {
    fn insert(&mut self, entry: Arc<Entry>) {
        let name = entry.record.name.clone();
        self.remove(&name);
        for (qualifier, url) in &entry.record.urls {
            let qualifier = Some(qualifier.clone()).filter(|it| it != LATEST);
            let name = name.clone();
            self.urls.insert(url.id.clone(), Target { name, qualifier });
        }
        self.functions.insert(name, entry);
    }

    fn remove(&mut self, name: &Name) -> Option<Arc<Entry>> {
        let entry = self.functions.remove(name)?;
        for url in entry.record.urls.values() {
            self.urls.remove(&url.id);
        }
        Some(entry)
    }
}
