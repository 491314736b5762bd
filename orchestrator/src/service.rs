//! The daemon's functions: deploying, finding and deleting them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fcfaas_protocol::Loaded;
use fcfaas_snapshots::{Store, Table};
use parking_lot::RwLock;
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::blocking;
use crate::config::Config;
use crate::deployment::{Deployment, StartKind};
use crate::function::{Settings, check_name};
use crate::instance::{Answer, Request};
use crate::launcher::{Launcher, Rejected, Timings};
use crate::roster::Roster;
use crate::scheduler::Pool;
use crate::snapshot::{SnapshotRecord, Workshop};

/// How long a deploy or a delete waits for the instances that it retires.
const RETIRING: Duration = Duration::from_secs(2);

/// From this part of its maximum age on, a busy function runs init again in the background.
const EARLY_RENEWAL: f64 = 0.8;

#[derive(Debug, thiserror::Error)]
#[error("Function not found: {}; `fcfaas list` shows what is deployed", crate::function::arn(.0))]
pub struct NotFound(pub String);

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
        let workshop = Workshop::new(launcher, store, config.idle);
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
        let staleness = pool.deployment.staleness();
        if staleness >= 1.0 {
            let turn = pool.renewing.clone().lock_owned().await;
            tokio::spawn(self.clone().renew(pool, turn)).await??;
            let answer = self.pool(name)?.invoke(request).await?;
            return Ok(Answer {
                start: StartKind::Boot,
                ..answer
            });
        }
        if staleness >= EARLY_RENEWAL
            && let Ok(turn) = pool.renewing.clone().try_lock_owned()
        {
            let renewal = self.clone().renew(pool.clone(), turn);
            tokio::spawn(async {
                renewal
                    .await
                    .map_err(|error| tracing::warn!("cannot run init again: {error:#}"))
            });
        }
        pool.invoke(request).await
    }

    /// Replaces a pool with one whose init has just run, unless it has been replaced.
    async fn renew(self: Arc<Self>, old: Arc<Pool>, _turn: OwnedMutexGuard<()>) -> Result<()> {
        if old.is_retired() {
            return Ok(());
        }
        let renewed = Pool::new(
            old.deployment.renewed().await?,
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

    /// In order of name.
    pub fn deployments(&self) -> Vec<Arc<Deployment>> {
        let pools = self.pools.read();
        pools.values().map(|pool| pool.deployment.clone()).collect()
    }

    /// An earlier function of this name serves until the new one can. Not to be cancelled.
    pub async fn deploy(&self, name: String, settings: Settings, zip: Vec<u8>) -> Result<Deployed> {
        check_name(&name).map_err(Rejected)?;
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
            deployment.persist(snapshot.clone()).await;
        }
        tracing::info!(function = name, "deployed");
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
            workshop.store.remove(Table::Snapshots, &key)?;
            Ok(workshop.store.remove(Table::Functions, &key)?)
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
        let pools: Vec<_> = self.pools.read().values().cloned().collect();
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
