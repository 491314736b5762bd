//! Makes pools, builds their snapshots, renews them when the snapshots grow old, and retires them.
//! Functions' versions and workflows are treated alike.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::deployment::{Deployment, DeploymentFactory, EARLY_RENEWAL};
use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::scheduler::{Pool, Scheduler};
use fcfaas_engine::workload::Workload;
use fcfaas_memory::budget::{Call, Claim, Reservation};
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use fcfaas_snapshots::SnapshotRecord;
use fcfaas_store::Table;
use fcfaas_vmm::host::cpu;
use futures_util::future::join_all;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::records::Records;
use crate::registry::Registry;

/// How long a change waits for the idle instances that it retires.
const RETIRING: Duration = Duration::from_secs(2);
/// After a renewal's init has failed, how long requests get that failure without a new init.
const BACK_OFF: Duration = Duration::from_secs(2);

pub struct Lifecycle {
    records: Records,
    registry: Arc<Registry>,
    pub(crate) factory: DeploymentFactory,
    pub(crate) scheduler: Arc<Scheduler>,
    /// Bounds the inits that no client waits for.
    pub(crate) builders: Semaphore,
    retiring: TaskTracker,
}

/// The pools that a change put into service or took out of service.
#[derive(Default)]
#[must_use = "a pool that is out of service runs on until `Lifecycle::complete`"]
pub struct PoolChanges {
    added: Vec<Arc<Pool>>,
    removed: Vec<Arc<Pool>>,
}

impl PoolChanges {
    pub fn between(old: &[Arc<Pool>], new: &[Arc<Pool>]) -> Self {
        let only_in = |these: &[Arc<Pool>], others: &[Arc<Pool>]| {
            let is_shared = |pool| others.iter().any(|other| Arc::ptr_eq(pool, other));
            Vec::from_iter(these.iter().filter(|pool| !is_shared(*pool)).cloned())
        };
        Self {
            added: only_in(new, old),
            removed: only_in(old, new),
        }
    }

    pub fn and(mut self, other: Self) -> Self {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
        self
    }

    /// Leaves the new pools to get their snapshots when a request comes.
    pub fn without_building(self) -> Self {
        Self {
            added: Vec::new(),
            ..self
        }
    }
}

impl Lifecycle {
    pub fn new(
        records: Records,
        registry: Arc<Registry>,
        factory: DeploymentFactory,
        scheduler: Arc<Scheduler>,
    ) -> Arc<Self> {
        Arc::new(Self {
            builders: Semaphore::new(cpu::count() as usize),
            retiring: TaskTracker::new(),
            records,
            registry,
            factory,
            scheduler,
        })
    }

    /// Returns `current` if it has `workload`'s revision, or else a new pool. The new pool takes
    /// `proved`, a deployment whose init has just run, if `proved` has that revision.
    pub fn pool_for(
        &self,
        workload: Workload,
        current: Option<&Arc<Pool>>,
        proved: &mut Option<Deployment>,
        log: &FunctionLog,
    ) -> Arc<Pool> {
        let fits = |it: &Deployment| {
            (it.workload.version(), it.workload.revision())
                == (workload.version(), workload.revision())
        };
        if let Some(pool) = current.filter(|pool| fits(&pool.deployment)) {
            return pool.clone();
        }
        let deployment = match proved.take_if(|it| fits(it)) {
            // A concurrent deploy of the same name may have made the log first.
            Some(proved) => proved.logging_to(log),
            None => self.factory.reopen(workload, log.clone()),
        };
        Pool::new(deployment, self.scheduler.clone())
    }

    /// Stores or builds the new pools' snapshots, and retires the old pools.
    pub async fn complete(self: Arc<Self>, changes: PoolChanges) {
        for pool in changes.added {
            pool.note_change();
            match pool.deployment.snapshot() {
                Some(snapshot) => pool.deployment.persist(snapshot).await,
                None => drop(tokio::spawn(self.clone().build_ahead(pool))),
            }
        }
        self.scheduler.budget.attention.notify_one();
        for old in changes.removed.iter().map(|it| &it.deployment.workload) {
            if self.registry.pool_in_place_of(old).is_some() {
                continue;
            }
            // If this fails, the daemon's next start removes the snapshot.
            let _ = self.records.remove(Table::Snapshots, old.key()).await;
        }
        let mut idle = Vec::new();
        for pool in changes.removed {
            let is_idle = pool.load() == (0, 0);
            let retiring = self.retire(pool);
            if is_idle {
                idle.push(retiring);
            }
        }
        let _ = tokio::time::timeout(RETIRING, join_all(idle)).await;
        self.records.tidy();
    }

    /// Makes a pool's snapshot before its first request, if memory is free.
    async fn build_ahead(self: Arc<Self>, pool: Arc<Pool>) {
        let _turn = self.builders.acquire().await;
        let (deployment, footprint) = (&pool.deployment, &pool.deployment.footprint);
        if !pool.is_retired()
            && let Some(reservation) = footprint.admit_if_free(footprint.empty_bytes)
        {
            // The first request tries again, and gets the error.
            let _ = deployment.source(&reservation).await;
            pool.note_change();
        }
    }

    /// Runs init again for a pool past its maximum age, and returns true once the registry has the
    /// successor. A pool that is nearly that old is renewed in the background.
    pub async fn renew_if_stale(
        self: &Arc<Self>,
        pool: &Arc<Pool>,
        request_id: &str,
        call: Option<&Call>,
    ) -> Result<bool> {
        let (staleness, footprint) = (pool.deployment.staleness(), &pool.deployment.footprint);
        if staleness >= 1.0 {
            let (arrived, wait) = (Instant::now(), async {
                // Each request that waits for the lock holds a clone of its `Arc`.
                let waiting = Arc::strong_count(&pool.renewing) - 1;
                ensure!(
                    waiting < self.scheduler.limits.max_requests(),
                    Throttled::QueueFull
                );
                let turn = pool.renewing.clone().lock_owned().await;
                let claim = footprint.claim(false, call);
                tokio::spawn(self.clone().renew(pool.clone(), turn, Err(claim))).await?
            });
            wait.await
                .inspect_err(|error| pool.tally(request_id, arrived, Err(error)))?;
        } else if staleness >= EARLY_RENEWAL
            && let Ok(turn) = pool.renewing.clone().try_lock_owned()
            && let Some(reservation) = footprint.admit_if_free(footprint.empty_bytes)
        {
            tokio::spawn(self.clone().renew(pool.clone(), turn, Ok(reservation)));
        }
        Ok(staleness >= 1.0)
    }

    /// `admitted` is the memory to run init in, or else the claim to ask for it with.
    async fn renew(
        self: Arc<Self>,
        old: Arc<Pool>,
        mut last_failure: OwnedMutexGuard<Option<(Instant, Error)>>,
        admitted: Result<Arc<Reservation>, Claim>,
    ) -> Result<()> {
        let is_call = admitted.as_ref().is_err_and(|it| it.lineage.is_call());
        if let Some((when, error)) = &*last_failure
            && when.elapsed() < BACK_OFF
            && !(is_call && error.is_lack_of_memory())
        {
            return Err(error.clone());
        }
        if old.is_retired() {
            return Ok(());
        }
        let footprint = &old.deployment.footprint;
        let renewed = async {
            let reservation = match admitted {
                Ok(reservation) => reservation,
                Err(claim) => footprint.budget.admit(claim, footprint.empty_bytes).await?,
            };
            old.deployment.renewed(&reservation).await
        };
        let renewed = renewed.await;
        let renewed = renewed.inspect_err(|error| {
            let function = old.deployment.workload.name();
            tracing::warn!(%function, "cannot run init again: {error}");
            let has_init_failed = matches!(error.kind, ErrorKind::InitFailed(_));
            // Each request in line would otherwise wait its whole time for memory in turn.
            *last_failure = (has_init_failed || error.is_lack_of_memory())
                .then(|| (Instant::now(), error.clone()));
        })?;
        let _changing = self.registry.lock_for_change().await;
        let new = Pool::new(renewed, self.scheduler.clone());
        new.note_change();
        if self.registry.replace_pool(&old, new) {
            self.retire(old);
        }
        Ok(())
    }

    /// The task ends when the pool has no instance left.
    fn retire(&self, pool: Arc<Pool>) -> JoinHandle<()> {
        pool.retire();
        let records = self.records.clone();
        self.retiring.spawn(async move {
            pool.drained().await;
            let free = move || {
                drop(pool);
                records.collect_garbage();
            };
            let _ = tokio::task::spawn_blocking(free).await;
        })
    }

    /// Waits until every request has run and every instance has ended.
    pub async fn drain(&self) {
        let pools = self.registry.pools();
        pools.iter().for_each(|pool| pool.retire());
        for pool in pools {
            pool.drained().await;
        }
        self.retiring.close();
        self.retiring.wait().await;
    }

    /// Removes the stored snapshots that no pool can use. It blocks.
    pub fn prune_snapshots(&self) -> Result<()> {
        let (store, pools) = (&self.records.store, self.registry.pools());
        let keys = pools.iter().map(|it| it.deployment.workload.key());
        let wanted: HashSet<_> = keys.collect();
        let mut bases_in_use = HashSet::new();
        for key in store.keys(Table::Snapshots)? {
            match store.get::<SnapshotRecord>(&key) {
                Ok(Some(snapshot)) if wanted.contains(&key) => {
                    bases_in_use.insert(snapshot.base_key);
                }
                _ => store.remove(Table::Snapshots, &key)?,
            }
        }
        for key in store.keys(Table::Bases)? {
            if !bases_in_use.contains(&key) {
                store.remove(Table::Bases, &key)?;
            }
        }
        Ok(())
    }
}
