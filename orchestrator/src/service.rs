//! The daemon's functions: deploying, finding and deleting them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fcfaas_protocol::Loaded;
use fcfaas_snapshots::{Store, Table};
use parking_lot::RwLock;
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::background::blocking;
use crate::budget::{Charge, Ledger};
use crate::config::Config;
use crate::deployment::Deployment;
use crate::function::{Settings, check_name};
use crate::instance::{Answer, Request};
use crate::launcher::{Launcher, Rejected, Timings};
use crate::roster::Roster;
use crate::scheduler::Pool;
use crate::snapshot::{SnapshotRecord, Workshop};
use crate::start::Start;

/// How long a deploy or a delete waits for the instances that it retires.
const RETIRING: Duration = Duration::from_secs(2);

/// From this part of its maximum age on, a busy function runs init again in the background.
const EARLY_RENEWAL: f64 = 0.8;

#[derive(Debug, thiserror::Error)]
#[error("Function not found: {}; `fcfaas list` shows what is deployed", crate::function::arn(.0))]
pub struct NotFound(pub String);

#[derive(Debug, thiserror::Error)]
#[error("there is no warm or deduplicated instance {0}; `fcfaas ps` shows what there is")]
pub struct NoSuchInstance(pub String);

pub struct Service {
    pub workshop: Arc<Workshop>,
    pub roster: Roster,
    config: Config,
    pools: RwLock<BTreeMap<String, Arc<Pool>>>,
    /// Held from a change in the store to the same change in `pools`.
    changing: tokio::sync::Mutex<()>,
    /// Waits for retired pools.
    retiring: TaskTracker,
}

/// What a deploy found out.
pub struct Deployed {
    pub deployment: Arc<Deployment>,
    pub loaded: Loaded,
    pub timings: Timings,
}

impl Service {
    /// Takes up the functions in `store`. It blocks.
    pub fn open(config: Config, launcher: Launcher, store: Store) -> Result<Arc<Self>> {
        prune_snapshots(&store)?;
        let host = launcher.host.clone();
        let measure = move || host.shared_bytes();
        let ledger = Ledger::new(config.policy()?.budget, config.memory_wait, measure);
        let workshop = Workshop::new(launcher, store, ledger);
        let roster = Roster::default();
        let mut pools = BTreeMap::new();
        for name in workshop.store.keys(Table::Functions)? {
            match Deployment::reopen(workshop.clone(), &name) {
                Ok(deployment) => {
                    pools.insert(name, Pool::new(deployment, roster.clone(), &config));
                }
                Err(error) => {
                    tracing::error!(function = name, "deploy it again, or delete it: {error:#}")
                }
            }
        }
        collect_garbage(&workshop.store);
        Ok(Arc::new(Self {
            workshop,
            roster,
            config,
            pools: RwLock::new(pools),
            changing: tokio::sync::Mutex::default(),
            retiring: TaskTracker::new(),
        }))
    }

    pub fn pool(&self, name: &str) -> Result<Arc<Pool>, NotFound> {
        let pool = self.pools.read().get(name).cloned();
        pool.ok_or_else(|| NotFound(name.to_owned()))
    }

    /// Runs a request, from a checkpoint that is within the function's maximum age.
    pub async fn invoke(self: &Arc<Self>, name: &str, request: Request) -> Result<Answer> {
        let pool = self.pool(name)?;
        let (staleness, ledger) = (pool.deployment.staleness(), &self.workshop.ledger);
        if staleness >= 1.0 {
            let charge = ledger.open();
            let turn = pool.renewing.clone().lock_owned().await;
            tokio::spawn(self.clone().renew(pool, turn, charge)).await??;
            let answer = self.pool(name)?.invoke(request).await?;
            return Ok(Answer {
                start: Start::Boot,
                ..answer
            });
        }
        if staleness >= EARLY_RENEWAL
            && let Ok(turn) = pool.renewing.clone().try_lock_owned()
            && let Some(charge) = ledger.reserve_spare(pool.deployment.running_bytes())
        {
            let renewal = self.clone().renew(pool.clone(), turn, charge);
            tokio::spawn(async {
                renewal
                    .await
                    .map_err(|error| tracing::warn!("cannot run init again: {error:#}"))
            });
        }
        pool.invoke(request).await
    }

    /// Replaces a pool with one whose init has just run, unless it has been replaced.
    async fn renew(
        self: Arc<Self>,
        old: Arc<Pool>,
        _turn: OwnedMutexGuard<()>,
        charge: Arc<Charge>,
    ) -> Result<()> {
        if old.is_retired() {
            return Ok(());
        }
        let renewed = Pool::new(
            old.deployment.renewed(&charge).await?,
            self.roster.clone(),
            &self.config,
        );
        let mut pools = self.pools.write();
        let current = pools.get_mut(&old.deployment.function.name);
        if let Some(current) = current.filter(|current| Arc::ptr_eq(current, &old)) {
            self.retire(std::mem::replace(current, renewed));
        }
        Ok(())
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.read().values().cloned().collect()
    }

    /// Starts copies of a live instance, and gives their ids. Not to be cancelled.
    pub async fn fork(&self, instance: String, count: usize) -> Result<Vec<String>> {
        let pool = self
            .pools()
            .into_iter()
            .find(|pool| pool.has_instance(&instance));
        let pool = pool.ok_or_else(|| NoSuchInstance(instance.clone()))?;
        pool.fork(&instance, count).await
    }

    /// In order of name.
    pub fn deployments(&self) -> Vec<Arc<Deployment>> {
        let pools = self.pools.read();
        pools.values().map(|pool| pool.deployment.clone()).collect()
    }

    /// An earlier function of this name serves until the new one can. Not to be cancelled.
    pub async fn deploy(&self, name: String, settings: Settings, zip: Vec<u8>) -> Result<Deployed> {
        check_name(&name)
            .and_then(|()| settings.validate())
            .map_err(Rejected)?;
        let limit = self.config.max_instances.get();
        if settings.min_warm as usize > limit {
            let excess = anyhow!("the minimum of warm instances is over max_instances, {limit}");
            return Err(Rejected(excess).into());
        }
        let log = self
            .pool(&name)
            .map(|pool| pool.deployment.log.clone())
            .unwrap_or_default();
        let created =
            Deployment::create(self.workshop.clone(), name.clone(), settings, zip, log).await;
        let (deployment, loaded, timings) = created.inspect_err(|_| {
            let workshop = self.workshop.clone();
            tokio::task::spawn_blocking(move || collect_garbage(&workshop.store));
        })?;
        let pool = Pool::new(deployment, self.roster.clone(), &self.config);
        let deployment = pool.deployment.clone();

        let changing = self.changing.lock().await;
        let (workshop, key, record) = (
            self.workshop.clone(),
            name.clone(),
            deployment.record.clone(),
        );
        blocking(move || Ok(workshop.store.put(&key, &record)?)).await?;
        let replaced = self.pools.write().insert(name.clone(), pool);
        drop(changing);

        if let Some(snapshot) = deployment.snapshot() {
            deployment.persist(snapshot).await;
        }
        tracing::info!(function = name, "deployed");
        self.workshop.ledger.attention.notify_one();
        self.retire_and_wait(replaced).await;
        Ok(Deployed {
            deployment,
            loaded,
            timings,
        })
    }

    /// Requests in flight still finish. Not to be cancelled.
    pub async fn delete(&self, name: String) -> Result<()> {
        let changing = self.changing.lock().await;
        let (workshop, key) = (self.workshop.clone(), name.clone());
        blocking(move || {
            // The store decides, so that a function with a damaged record can go too.
            ensure!(
                workshop.store.keys(Table::Functions)?.contains(&key),
                NotFound(key)
            );
            // In this order, so that whoever is storing its snapshot can tell.
            workshop.store.remove(Table::Functions, &key)?;
            Ok(workshop.store.remove(Table::Snapshots, &key)?)
        })
        .await?;
        let removed = self.pools.write().remove(&name);
        drop(changing);
        tracing::info!(function = name, "deleted");
        self.retire_and_wait(removed).await;
        Ok(())
    }

    /// Waits until every request has run and every instance has ended.
    pub async fn drain(&self) {
        let pools = self.pools();
        pools.iter().for_each(|pool| pool.retire());
        for pool in pools {
            pool.drained().await;
        }
        self.retiring.close();
        self.retiring.wait().await;
    }

    async fn retire_and_wait(&self, pool: Option<Arc<Pool>>) {
        if let Some(pool) = pool {
            let _ = tokio::time::timeout(RETIRING, self.retire(pool)).await;
        }
    }

    fn retire(&self, pool: Arc<Pool>) -> JoinHandle<()> {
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
}

/// Drops stored snapshots that no function can use.
fn prune_snapshots(store: &Store) -> Result<()> {
    let functions = store.keys(Table::Functions)?;
    let mut bases_in_use = HashSet::new();
    for name in store.keys(Table::Snapshots)? {
        match store.get::<SnapshotRecord>(&name) {
            Ok(Some(snapshot)) if functions.binary_search(&name).is_ok() => {
                bases_in_use.insert(snapshot.base_key);
            }
            _ => store.remove(Table::Snapshots, &name)?,
        }
    }
    for key in store.keys(Table::Bases)? {
        if !bases_in_use.contains(&key) {
            store.remove(Table::Bases, &key)?;
        }
    }
    Ok(())
}

fn collect_garbage(store: &Store) {
    if let Err(error) = store.collect_garbage() {
        tracing::warn!("cannot free unused blobs: {:#}", anyhow::Error::from(error));
    }
}
