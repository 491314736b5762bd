//! Puts records into service: at start-up, and after a change by this host or another.
//!
//! Callers that install or remove a record must hold the locks of a [`Changing`].

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_engine::deployment::Deployment;
use fcfaas_engine::workflow::{Outline, Workflow};
use fcfaas_engine::workload::{Workload, owner_of};
use fcfaas_model::catalog::{FunctionRecord, FunctionVersion, Name, State, Target, WorkflowRecord};
use fcfaas_model::principal::Principal;
use fcfaas_model::{ErrorKind, Result};
use fcfaas_store::{Change, Record, Table};
use fcfaas_vmm::host::cpu;
use futures_util::TryFutureExt;
use tokio::sync::{MutexGuard, OwnedMutexGuard};
use tokio::time::Instant;

use crate::catalog::{Catalog, Catalogs};
use crate::events::Events;
use crate::lifecycle::{Lifecycle, PoolChanges};
use crate::log_files::{LogFiles, LogOwner};
use crate::quotas::{Holder, Quotas, Stake};
use crate::records::Records;
use crate::registry::{FunctionEntry, Registry, WorkflowEntry};
use crate::turns::Turns;

/// How often a change to a catalog is made afresh because another host changed the record first.
const CATALOG_ATTEMPTS: u32 = 5;

pub struct Installer {
    pub(crate) records: Records,
    pub(crate) registry: Arc<Registry>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) events: Arc<Events>,
    pub(crate) log_files: Arc<LogFiles>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) turns: Turns,
}

/// The right to change the records of one name.
pub struct Changing<'i> {
    registry: &'i Registry,
    _turn: OwnedMutexGuard<()>,
    /// With a bucket this is held from the start, as other hosts' changes come in under it.
    registry_lock: Option<MutexGuard<'i, ()>>,
}

impl Changing<'_> {
    /// Adds the right to install. Take it after the store has the record, so that changes to
    /// different names wait for the disk side by side.
    pub async fn lock_registry(mut self) -> Self {
        if self.registry_lock.is_none() {
            self.registry_lock = Some(self.registry.lock_for_change().await);
        }
        self
    }
}

impl Installer {
    /// Installs every stored record, and removes unowned logs, snapshots and blobs. It blocks.
    pub fn install_all(&self) -> Result<()> {
        let store = &self.records.store;
        for table in [Table::Functions, Table::Workflows] {
            for name in store.keys(table)? {
                if let Err(error) = self.install_stored(table, &name) {
                    tracing::error!(name, "deploy it again, or delete it: {error}");
                }
            }
        }
        for key in store.keys(Table::Layers)? {
            self.count_layer(&key);
        }
        for table in Catalogs::TABLES {
            for key in store.keys(table)? {
                self.catalogs.load(store, table, &key);
            }
        }
        self.log_files
            .remove_strays(|table, key| store.has(table, key));
        self.log_files.flush();
        self.lifecycle.prune_snapshots()?;
        self.records.collect_garbage();
        Ok(())
    }

    /// Takes the lock for changing `name`'s record, with every record up to date.
    pub async fn begin_change(self: &Arc<Self>, name: &Name) -> Result<Changing<'_>> {
        let changing = async || Changing {
            _turn: self.turns.take(name).await,
            registry: &self.registry,
            registry_lock: None,
        };
        if self.records.store.bucket().is_none() {
            return Ok(changing().await);
        }
        // Before the lock, so that a bucket that is down holds up nobody else.
        self.records
            .with_bucket(|bucket| Ok(bucket.poll()?))
            .await?;
        let changing = changing().await.lock_registry().await;
        self.install_others_changes().await.map(|()| changing)
    }

    /// Replaces a record of `catalog` with what `make` returns, or removes it for `None`. If another
    /// host changes the record first, `make` is called again. Not to be cancelled.
    pub async fn revise<R: Record + Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        catalog: &Catalog<R>,
        key: &Name,
        mut make: impl FnMut(Option<R>) -> Result<Option<R>>,
    ) -> Result<Option<Arc<R>>> {
        let mut attempts = 1..CATALOG_ATTEMPTS;
        loop {
            let _changing = self.begin_change(key).await?;
            let stored = match make(catalog.get(key).as_deref().cloned())? {
                Some(record) => self.records.put(key, record).await.map(Arc::new).map(Some),
                None => self.records.remove(R::TABLE, key).await.map(|()| None),
            };
            match stored {
                Err(error) if error.kind == ErrorKind::Conflict && attempts.next().is_some() => {}
                stored => return stored.inspect(|record| catalog.set(key, record.clone())),
            }
        }
    }

    /// Installs every change that other hosts have made so far.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        self.records
            .with_bucket(|bucket| Ok(bucket.poll()?))
            .await?;
        let _changing = self.registry.lock_for_change().await;
        self.install_others_changes().await
    }

    /// Installs the changes that the last poll found. Snapshots are fetched on first use.
    pub async fn install_others_changes(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        let install = move |change: Change| match change.table {
            _ if change.is_lost => report_loss(change),
            Table::Functions | Table::Workflows => {
                match this.install_stored(change.table, &change.key) {
                    Ok(changes) => {
                        tokio::spawn(this.lifecycle.clone().complete(changes.without_building()));
                    }
                    Err(error) => {
                        tracing::error!(
                            name = change.key,
                            "cannot take up another host's change: {error}"
                        );
                    }
                }
            }
            Table::Activities => {}
            table if Catalogs::TABLES.contains(&table) => {
                this.catalogs.load(&this.records.store, table, &change.key);
            }
            _ => {
                this.count_layer(&change.key);
                this.records.tidy();
            }
        };
        self.records
            .with_store(|store| Ok(store.catch_up(install)?))
            .await
    }

    /// Counts a stored layer against its tenant's quota. It blocks.
    pub fn count_layer(&self, key: &str) {
        let record = self.records.store.get(key).ok().flatten();
        let stake = record.as_ref().map(Stake::of_layer).unwrap_or_default();
        self.quotas
            .set(&Holder::Layer(key.to_owned().into()), stake);
    }

    /// Makes the registry agree with the store about one function or workflow. It blocks.
    fn install_stored(&self, table: Table, key: &str) -> Result<PoolChanges> {
        let (store, name) = (&self.records.store, Name::from(key.to_owned()));
        if table == Table::Workflows {
            let Some(record) = store.get::<WorkflowRecord>(key)? else {
                return Ok(self.remove_workflow(&name));
            };
            let outline = Outline::of(&record.definition, record.machine_type())?;
            let record = WorkflowRecord { name, ..record };
            return Ok(self.install_workflow(record, outline, None).1);
        }
        let Some(mut record) = store.get::<FunctionRecord>(key)? else {
            // The events' removal runs on unawaited. If it fails, the next start removes them.
            return Ok(self.remove_function(&name).0);
        };
        record.name = name;
        Ok(self.install_function(record, None).1)
    }

    /// The `proved` deployment serves if the record has its revision.
    pub fn install_function(
        &self,
        record: FunctionRecord,
        mut proved: Option<Deployment>,
    ) -> (Arc<FunctionEntry>, PoolChanges) {
        let name = record.name.clone();
        let old = self.registry.function(&name).ok();
        let begun = proved.as_ref().map(|it| &it.log);
        let log = match &old {
            Some(old) => old.log.clone(),
            None => self.log_files.follow(LogOwner::Function(&name), begun),
        };
        let mut pools = BTreeMap::new();
        let versions = record.all_versions();
        for (id, version) in versions.filter(|(_, it)| it.state == State::Active) {
            let workload = FunctionVersion::new(&name, id, version.clone()).into();
            let current = old.as_ref().and_then(|old| old.pools.get(&id));
            let pool = self
                .lifecycle
                .pool_for(workload, current, &mut proved, &log);
            pool.keep_warm(record.min_warm(id));
            pools.insert(id, pool);
        }
        let usual_bytes = pools
            .values()
            .map(|it| it.deployment.footprint.usual_bytes())
            .max();
        let set_aside =
            usual_bytes.unwrap_or(0) * u64::from(record.reserved_concurrency.unwrap_or(0));
        self.lifecycle
            .scheduler
            .budget
            .set_aside(&owner_of(&name), set_aside);
        self.quotas
            .set(&Holder::Function(name.clone()), Stake::of_function(&record));
        let concurrency = old.as_ref().map(|old| old.concurrency.clone());
        let entry = Arc::new(FunctionEntry {
            concurrency: concurrency.unwrap_or_default(),
            installed: Instant::now(),
            record,
            pools,
            log,
        });
        self.registry.put_function(entry.clone());
        let old_pools = old.map(|old| old.all_pools()).unwrap_or_default();
        let changes = PoolChanges::between(&old_pools, &entry.all_pools());
        (entry, changes.and(self.refresh_workflows(&name)))
    }

    /// The future ends when the function's events have left the disk.
    pub fn remove_function(
        &self,
        name: &Name,
    ) -> (PoolChanges, impl Future<Output = Result<()>> + use<>) {
        let pools = self
            .registry
            .remove_function(name)
            .map(|old| old.all_pools());
        self.log_files.remove(LogOwner::Function(name));
        self.lifecycle
            .scheduler
            .budget
            .set_aside(&owner_of(name), 0);
        self.quotas
            .set(&Holder::Function(name.clone()), Stake::default());
        self.events.forget_tally(name);
        tracing::info!(function = %name, "deleted");
        let changes = PoolChanges::between(&pools.unwrap_or_default(), &[]);
        let changes = changes.and(self.refresh_workflows(name));
        (changes, self.events.discard(name, false).map_ok(drop))
    }

    /// The `proved` deployment serves unless a member function changed after its init began.
    pub fn install_workflow(
        &self,
        record: WorkflowRecord,
        outline: Arc<Outline>,
        mut proved: Option<Deployment>,
    ) -> (Arc<WorkflowEntry>, PoolChanges) {
        let old = self.registry.workflow(&record.name).ok();
        let old = old.map(|old| old.pool.clone());
        let begun = proved.as_ref().map(|it| &it.log);
        let log = match &old {
            Some(pool) => pool.deployment.log.clone(),
            None => self
                .log_files
                .follow(LogOwner::Workflow(&record.name), begun),
        };
        let workflow = self.plan(&record, outline);
        let workload = Workload::Workflow(workflow.clone());
        let pool = self
            .lifecycle
            .pool_for(workload, old.as_ref(), &mut proved, &log);
        let changes = PoolChanges::between(old.as_slice(), std::slice::from_ref(&pool));
        let entry = Arc::new(WorkflowEntry {
            is_transient: false,
            record,
            pool,
            workflow,
        });
        self.registry.put_workflow(entry.clone());
        (entry, changes)
    }

    pub fn remove_workflow(&self, name: &Name) -> PoolChanges {
        let old = self.registry.remove_workflow(name);
        let pool = old.map(|old| old.pool.clone());
        self.log_files.remove(LogOwner::Workflow(name));
        tracing::info!(workflow = %name, "deleted");
        PoolChanges::between(pool.as_slice(), &[])
    }

    /// Decides where each of a workflow's functions runs, given their current records.
    pub fn plan(&self, record: &WorkflowRecord, outline: Arc<Outline>) -> Arc<Workflow> {
        // Under emulation, a further vCPU costs more than it gives.
        let is_emulated = self.lifecycle.factory.launcher.backend.is_emulated();
        let spare_cpus = if is_emulated { 0 } else { cpu::count() };
        let place = |target: &Target| {
            let entry = self.registry.function(&target.name)?;
            entry.placement(target.qualifier.as_deref())
        };
        Arc::new(Workflow::plan(record, outline, place, spare_cpus))
    }

    /// Installs again the workflows that name a function which has changed.
    fn refresh_workflows(&self, function: &Name) -> PoolChanges {
        let owner = Principal::Tenant(function.tenant.clone());
        let workflows = self.registry.workflows(&owner).into_iter();
        workflows
            .filter(|it| it.workflow.outline.names(function))
            .map(|it| {
                self.install_workflow(it.record.clone(), it.workflow.outline.clone(), None)
                    .1
            })
            .fold(PoolChanges::default(), PoolChanges::and)
    }
}

pub fn report_loss(change: Change) {
    if change.is_lost {
        tracing::error!(
            name = change.key,
            "its record in the S3 bucket is damaged; deploy it again"
        );
    }
}
