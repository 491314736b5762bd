//! The daemon's functions and workflows: finding, changing and running them.

mod change;
mod entry;
mod invoke;
mod layers;
mod peers;
mod pending;
mod rollout;
mod tasks;
mod workflow_entry;
mod workflows;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_store::{Lease, Store, Table};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;

use crate::access::{Keys, Principal};
use crate::background::blocking;
use crate::catalog::{Code, FunctionRecord, Name, Reference, Target, parse_workflow};
use crate::config::Config;
use crate::events::Events;
use crate::executions::Executions;
use crate::launcher::Launcher;
use crate::log_files::LogFiles;
use crate::refusal::{NotFound, Rejected, blame};
use crate::roster::Roster;
use crate::scheduler::Pool;
use crate::snapshot::{SnapshotRecord, Workshop};
pub use crate::workflow::{Ending, History, Ran, Run};
pub use entry::{Entry, Permit};
use fcfaas_memory::budget::Ledger;
pub use layers::MAX_LAYERS;
pub use rollout::{Deployed, Rollout};
pub use workflow_entry::{WorkflowEntry, WorkflowInfo};

pub struct Service {
    pub workshop: Arc<Workshop>,
    pub roster: Roster,
    pub config: Config,
    pub events: Events,
    pub executions: Executions,
    pub keys: Keys,
    pub log_files: LogFiles,
    index: RwLock<Index>,
    /// Held from a change in the store to the same change in `index`.
    changing: tokio::sync::Mutex<()>,
    changed: Notify,
    rounds: peers::Rounds,
    /// Bounds the inits that no client waits for.
    builders: Semaphore,
    /// Waits for retired pools.
    retiring: TaskTracker,
}

#[derive(Default)]
struct Index {
    functions: BTreeMap<Name, Arc<Entry>>,
    /// By the id in a function URL.
    urls: HashMap<String, Target>,
    workflows: BTreeMap<Name, Arc<WorkflowEntry>>,
}

impl Service {
    /// Takes up the functions in `store`. It blocks.
    pub fn open(config: Config, launcher: Launcher, store: Store, keys: Keys) -> Result<Arc<Self>> {
        let host = launcher.host.clone();
        let measure = move || host.shared_bytes();
        let ledger = Ledger::new(config.policy()?.budget, config.memory_wait, measure);
        let service = Self {
            events: Events::open(&store)?,
            executions: Executions::default(),
            workshop: Workshop::new(launcher, store, ledger),
            roster: Roster::default(),
            log_files: LogFiles::start(
                config.state_dir()?.join("logs"),
                u64::from(config.log_file_mib) << 20,
            )?,
            keys,
            index: RwLock::default(),
            changing: tokio::sync::Mutex::default(),
            changed: Notify::new(),
            rounds: peers::Rounds::default(),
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
        service.open_workflows()?;
        service
            .log_files
            .remove_strays(|table, key| store.has(table, key));
        service.log_files.flush();
        service.prune_snapshots()?;
        collect_garbage(store);
        Ok(Arc::new(service))
    }

    pub fn function(&self, name: &Name) -> Result<Arc<Entry>, NotFound> {
        let entry = self.index.read().functions.get(name).cloned();
        entry.ok_or_else(|| NotFound::named(name))
    }

    /// Those that `principal` sees, in order of name.
    pub fn functions(&self, principal: &Principal) -> Vec<Arc<Entry>> {
        let index = self.index.read();
        let seen = index
            .functions
            .iter()
            .filter(|(name, _)| principal.sees(&name.tenant));
        seen.map(|(_, entry)| entry.clone()).collect()
    }

    /// What `principal` means by a reference, whether or not that exists.
    pub fn locate(&self, principal: &Principal, reference: Reference) -> Result<Target, Rejected> {
        let (name, tenant) = (reference.name, reference.tenant);
        let name = self.locate_among(&self.index.read().functions, principal, name, tenant)?;
        let qualifier = reference.qualifier.map(str::to_owned);
        Ok(Target { name, qualifier })
    }

    /// The same for a workflow's `NAME` or `NAME+TENANT`.
    pub fn locate_workflow(&self, principal: &Principal, text: &str) -> Result<Name, Rejected> {
        let (name, tenant) = parse_workflow(text)?;
        self.locate_among(&self.index.read().workflows, principal, name, tenant)
    }

    /// An operator who names no tenant means the default one. Only while there are no keys, and
    /// so no tenant could take a name first, is it enough that just one other has that name.
    fn locate_among<T>(
        &self,
        known: &BTreeMap<Name, T>,
        principal: &Principal,
        short: &str,
        tenant: Option<&str>,
    ) -> Result<Name, Rejected> {
        let name = Name::new(short, tenant.unwrap_or(principal.tenant()));
        if !principal.sees(&name.tenant) {
            return Err(Rejected::because(format!(
                "this caller acts only for the tenant {}",
                principal.tenant()
            )));
        }
        if *principal != Principal::Operator
            || tenant.is_some()
            || known.contains_key(&name)
            || self.keys.are_required()
        {
            return Ok(name);
        }
        let from_the_first = known.range(Name::new(short, "")..).map(|(it, _)| it);
        let mut namesakes = from_the_first.take_while(|it| it.short == short);
        match (namesakes.next(), namesakes.next()) {
            (None, _) => Ok(name),
            (Some(only), None) => Ok(only.clone()),
            (Some(first), Some(_)) => Err(Rejected::because(format!(
                "several tenants have that name; give one, as in {first}"
            ))),
        }
    }

    /// Whether the store has it, even if its record is damaged.
    pub async fn is_recorded(&self, name: &Name) -> Result<bool> {
        let (workshop, name) = (self.workshop.clone(), name.to_string());
        blocking(move || Ok(workshop.store.has(Table::Functions, &name))).await
    }

    /// What a function URL leads to.
    pub fn url_target(&self, id: &str) -> Option<Target> {
        self.index.read().urls.get(id).cloned()
    }

    /// Those of every version of every function, and of every workflow.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let index = self.index.read();
        let pools = index
            .functions
            .values()
            .flat_map(|entry| entry.pools.values());
        let workflows = index.workflows.values().map(|entry| &entry.pool);
        pools.chain(workflows).cloned().collect()
    }

    /// The same, as far as `principal` sees them.
    pub fn pools_of(&self, principal: &Principal) -> Vec<Arc<Pool>> {
        let mut pools = self.pools();
        pools.retain(|pool| principal.sees(&pool.deployment.workload.name().tenant));
        pools
    }

    /// Starts copies of a live instance, and gives their ids. Not to be cancelled.
    pub async fn fork(
        &self,
        principal: &Principal,
        instance: String,
        count: usize,
    ) -> Result<Vec<String>> {
        let pool = (self.pools_of(principal).into_iter()).find(|pool| pool.has_instance(&instance));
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
            .map(|pool| pool.deployment.workload.key())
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

fn read_function(store: &Store, key: &str) -> Result<FunctionRecord> {
    let mut record: FunctionRecord = store.get(key)?.context("its record is gone")?;
    record.name = key.to_owned().into();
    let code = &mut record.latest.code;
    if code.sha256.is_empty() {
        *code = Code::describe(code.digest, &store.blob(code.digest)?);
    }
    // A record that has its tenant among its settings moves under that tenant's key.
    if let Some(tenant) = record
        .latest
        .settings
        .tenant
        .take()
        .filter(|it| *it != record.name.tenant)
    {
        record.name.tenant = tenant;
        store.put(&record.name.to_string(), &record)?;
        store.remove(Table::Functions, key)?;
    }
    Ok(record)
}

fn collect_garbage(store: &Store) {
    if let Err(error) = store.collect_garbage() {
        tracing::warn!("cannot free unused blobs: {:#}", anyhow::Error::from(error));
    }
}
