//! The daemon's functions: finding, changing and running them.

mod change;
mod entry;
mod invoke;
mod layers;
mod pending;
mod rollout;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_snapshots::{Lease, Store, Table};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use crate::background::blocking;
use crate::budget::Ledger;
use crate::catalog::{Code, DEFAULT_REGION, FunctionRecord, Target, function_arn};
use crate::config::Config;
use crate::events::Events;
use crate::launcher::Launcher;
use crate::refusal::{NotFound, blame};
use crate::roster::Roster;
use crate::scheduler::Pool;
use crate::snapshot::{SnapshotRecord, Workshop};
pub use entry::{Entry, Permit};
pub use layers::MAX_LAYERS;
pub use rollout::{Deployed, Rollout};

pub struct Service {
    pub workshop: Arc<Workshop>,
    pub roster: Roster,
    pub config: Config,
    pub events: Events,
    index: RwLock<Index>,
    /// Held from a change in the store to the same change in `index`.
    changing: tokio::sync::Mutex<()>,
    changed: Notify,
    /// Bounds the inits that no client waits for.
    builders: Semaphore,
    /// Waits for retired pools.
    retiring: TaskTracker,
}

#[derive(Default)]
struct Index {
    functions: BTreeMap<String, Arc<Entry>>,
    /// By the id in a function URL.
    urls: HashMap<String, Target>,
}

impl Service {
    /// Takes up the functions in `store`. It blocks.
    pub fn open(config: Config, launcher: Launcher, store: Store) -> Result<Arc<Self>> {
        let host = launcher.host.clone();
        let measure = move || host.shared_bytes();
        let ledger = Ledger::new(config.policy()?.budget, config.memory_wait, measure);
        let service = Self {
            events: Events::open(&store)?,
            workshop: Workshop::new(launcher, store, ledger),
            roster: Roster::default(),
            index: RwLock::default(),
            changing: tokio::sync::Mutex::default(),
            changed: Notify::new(),
            builders: Semaphore::new(std::thread::available_parallelism()?.get()),
            retiring: TaskTracker::new(),
            config,
        };
        let store = &service.workshop.store;
        for name in store.keys(Table::Functions)? {
            match read_function(store, &name) {
                Ok(record) => drop(service.install(record, None)),
                Err(error) => {
                    tracing::error!(function = name, "deploy it again, or delete it: {error:#}")
                }
            }
        }
        service.prune_snapshots()?;
        collect_garbage(store);
        Ok(Arc::new(service))
    }

    pub fn function(&self, name: &str) -> Result<Arc<Entry>, NotFound> {
        let entry = self.index.read().functions.get(name).cloned();
        entry.ok_or_else(|| NotFound::function(&function_arn(DEFAULT_REGION, name, None)))
    }

    /// In order of name.
    pub fn functions(&self) -> Vec<Arc<Entry>> {
        self.index.read().functions.values().cloned().collect()
    }

    /// Whether the store has it, even if its record is damaged.
    pub async fn is_recorded(&self, name: &str) -> Result<bool> {
        let (workshop, name) = (self.workshop.clone(), name.to_owned());
        blocking(move || Ok(workshop.store.keys(Table::Functions)?.contains(&name))).await
    }

    /// What a function URL leads to.
    pub fn url_target(&self, id: &str) -> Option<Target> {
        self.index.read().urls.get(id).cloned()
    }

    /// Those of every version of every function.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let index = self.index.read();
        let pools = index
            .functions
            .values()
            .flat_map(|entry| entry.pools.values());
        pools.cloned().collect()
    }

    /// Starts copies of a live instance, and gives their ids. Not to be cancelled.
    pub async fn fork(&self, instance: String, count: usize) -> Result<Vec<String>> {
        let pool = self
            .pools()
            .into_iter()
            .find(|pool| pool.has_instance(&instance));
        let pool = pool.ok_or_else(|| {
            NotFound(format!(
                "there is no warm or deduplicated instance {instance}; `fcfaas ps` shows what there is"
            ))
        })?;
        pool.fork(&instance, count).await
    }

    /// Stores an upload that passes `check`. It stays for as long as the lease, or a record.
    pub async fn store_code(
        &self,
        bytes: impl AsRef<[u8]> + Send + 'static,
        check: fn(&[u8]) -> Result<(), fcfaas_package::Error>,
    ) -> Result<(Code, Lease)> {
        let workshop = self.workshop.clone();
        blocking(move || {
            check(bytes.as_ref()).map_err(blame)?;
            let lease = workshop.store.put_blob(bytes.as_ref())?;
            Ok((Code::describe(lease.digest(), bytes.as_ref()), lease))
        })
        .await
    }

    /// Frees, in the background, the blobs that nothing refers to any more.
    pub fn tidy(&self) {
        let workshop = self.workshop.clone();
        tokio::task::spawn_blocking(move || collect_garbage(&workshop.store));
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

    /// Drops stored snapshots that no function can use.
    fn prune_snapshots(&self) -> Result<()> {
        let store = &self.workshop.store;
        let pools = self.pools();
        let wanted: HashSet<_> = pools
            .iter()
            .map(|pool| pool.deployment.function.key())
            .collect();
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

fn read_function(store: &Store, name: &str) -> Result<FunctionRecord> {
    let mut record: FunctionRecord = store.get(name)?.context("its record is gone")?;
    name.clone_into(&mut record.name);
    let code = &mut record.latest.code;
    if code.sha256.is_empty() {
        *code = Code::describe(code.digest, &store.blob(code.digest)?);
    }
    Ok(record)
}

fn collect_garbage(store: &Store) {
    if let Err(error) = store.collect_garbage() {
        tracing::warn!("cannot free unused blobs: {:#}", anyhow::Error::from(error));
    }
}
