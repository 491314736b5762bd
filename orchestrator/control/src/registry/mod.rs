//! The functions and workflows that are in service, with their pools.

mod function;
mod workflow;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::scheduler::Pool;
use fcfaas_engine::workload::Workload;
use fcfaas_model::catalog::{FunctionRecord, LATEST, Name, Reference, Target, parse_workflow};
use fcfaas_model::error::{NotFound, Rejected};
use fcfaas_model::principal::Principal;
use fcfaas_model::{Result, require};
pub use function::FunctionEntry;
use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard, watch};
pub use workflow::{WorkflowEntry, WorkflowInfo};

use crate::keys::Keys;

pub struct Registry {
    keys: Arc<Keys>,
    index: RwLock<Index>,
    /// Held while an entry is made from the present ones, and put in `index`.
    changing: Mutex<()>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Index {
    functions: BTreeMap<Name, Arc<FunctionEntry>>,
    /// Keyed by the id in a function URL.
    urls: HashMap<String, Target>,
    workflows: BTreeMap<Name, Arc<WorkflowEntry>>,
}

impl Registry {
    pub fn new(keys: Arc<Keys>) -> Self {
        Self {
            keys,
            index: RwLock::default(),
            changing: Mutex::default(),
            changed: watch::Sender::default(),
        }
    }

    pub fn function(&self, name: &Name) -> Result<Arc<FunctionEntry>, NotFound> {
        let entry = self.index.read().functions.get(name).cloned();
        entry.ok_or_else(|| NotFound::named(name))
    }

    /// The functions that `principal` sees, in order of name.
    pub fn functions(&self, principal: &Principal) -> Vec<Arc<FunctionEntry>> {
        seen_by(principal, &self.index.read().functions)
    }

    /// The function and qualifier that `principal` means by `reference`. They need not exist.
    pub fn locate(&self, principal: &Principal, reference: Reference) -> Result<Target, Rejected> {
        let (name, tenant) = (reference.name, reference.tenant);
        let name = self.locate_among(&self.index.read().functions, principal, name, tenant)?;
        let qualifier = reference.qualifier.map(str::to_owned);
        Ok(Target { name, qualifier })
    }

    /// The workflow that `principal` means by `NAME` or `NAME+TENANT`.
    pub fn locate_workflow(&self, principal: &Principal, text: &str) -> Result<Name, Rejected> {
        let (name, tenant) = parse_workflow(text)?;
        self.locate_among(&self.index.read().workflows, principal, name, tenant)
    }

    /// An operator who names no tenant means the default tenant. If that lacks the name, the only
    /// tenant that has it is meant, but only without keys, when no tenant could hijack a name.
    fn locate_among<T>(
        &self,
        known: &BTreeMap<Name, T>,
        principal: &Principal,
        short: &str,
        tenant: Option<&str>,
    ) -> Result<Name, Rejected> {
        let name = Name::new(short, tenant.unwrap_or(principal.tenant()));
        require!(
            principal.sees(&name.tenant),
            "this caller acts only for the tenant {}",
            principal.tenant()
        );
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

    pub fn url_target(&self, id: &str) -> Option<Target> {
        self.index.read().urls.get(id).cloned()
    }

    /// The pools of every version of every function, and of every workflow.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let index = self.index.read();
        let pools = index
            .functions
            .values()
            .flat_map(|entry| entry.pools.values());
        let workflows = index.workflows.values().map(|entry| &entry.pool);
        pools.chain(workflows).cloned().collect()
    }

    pub fn pools_of(&self, principal: &Principal) -> Vec<Arc<Pool>> {
        let mut pools = self.pools();
        pools.retain(|pool| principal.sees(&pool.deployment.workload.name().tenant));
        pools
    }

    /// Starts copies of a live instance, and returns their ids. Not to be cancelled.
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

    pub fn workflow(&self, name: &Name) -> Result<Arc<WorkflowEntry>, NotFound> {
        let entry = self.index.read().workflows.get(name).cloned();
        entry.ok_or_else(|| NotFound::workflow(name))
    }

    /// The workflows that `principal` sees, in order of name.
    pub fn workflows(&self, principal: &Principal) -> Vec<Arc<WorkflowEntry>> {
        seen_by(principal, &self.index.read().workflows)
    }

    /// The pool that now serves the same function version or workflow, at any revision.
    pub(crate) fn pool_in_place_of(&self, workload: &Workload) -> Option<Arc<Pool>> {
        let (name, id) = (workload.name(), workload.version());
        match workload {
            Workload::Function(_) => self.function(name).ok()?.pools.get(&id).cloned(),
            Workload::Workflow(_) => Some(self.workflow(name).ok()?.pool.clone()),
        }
    }

    /// The receiver is notified of every later change.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Waits until the function's record `is_ready`. `None` if that takes longer than `patience`.
    pub(crate) async fn wait_until(
        &self,
        name: &Name,
        patience: Duration,
        is_ready: impl Fn(&FunctionRecord) -> bool,
    ) -> Result<Option<Arc<FunctionEntry>>, NotFound> {
        let mut changes = self.subscribe();
        let wait = async {
            loop {
                let entry = self.function(name)?;
                if is_ready(&entry.record) {
                    return Ok(entry);
                }
                let _ = changes.changed().await;
            }
        };
        tokio::time::timeout(patience, wait).await.ok().transpose()
    }

    /// Callers of the methods below hold this lock.
    pub(crate) async fn lock_for_change(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().await
    }

    pub(crate) fn put_function(&self, entry: Arc<FunctionEntry>) {
        self.change(|index| {
            let name = entry.record.name.clone();
            index.remove_function(&name);
            for (qualifier, url) in &entry.record.urls {
                let qualifier = Some(qualifier.clone()).filter(|it| it != LATEST);
                let name = name.clone();
                index
                    .urls
                    .insert(url.id.clone(), Target { name, qualifier });
            }
            index.functions.insert(name, entry);
        });
    }

    pub(crate) fn remove_function(&self, name: &Name) -> Option<Arc<FunctionEntry>> {
        self.change(|index| index.remove_function(name))
    }

    pub(crate) fn put_workflow(&self, entry: Arc<WorkflowEntry>) {
        self.change(|index| index.workflows.insert(entry.record.name.clone(), entry));
    }

    pub(crate) fn remove_workflow(&self, name: &Name) -> Option<Arc<WorkflowEntry>> {
        self.change(|index| index.workflows.remove(name))
    }

    /// Replaces the pool `old` with `new`. False if `old` is no longer in service.
    pub(crate) fn replace_pool(&self, old: &Arc<Pool>, new: Arc<Pool>) -> bool {
        let is_old = |pool: &Arc<Pool>| Arc::ptr_eq(pool, old);
        let workload = &old.deployment.workload;
        let (name, id) = (workload.name(), workload.version());
        match (workload, self.function(name), self.workflow(name)) {
            (Workload::Function(_), Ok(entry), _) if entry.pools.get(&id).is_some_and(is_old) => {
                new.keep_warm(entry.record.min_warm(id));
                let mut entry = FunctionEntry::clone(&entry);
                entry.pools.insert(id, new);
                self.put_function(Arc::new(entry));
            }
            (Workload::Workflow(_), _, Ok(entry)) if is_old(&entry.pool) => {
                self.put_workflow(Arc::new(WorkflowEntry {
                    record: entry.record.clone(),
                    workflow: entry.workflow.clone(),
                    is_transient: false,
                    pool: new,
                }));
            }
            _ => return false,
        }
        true
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Index) -> T) -> T {
        let outcome = edit(&mut self.index.write());
        self.changed.send_replace(());
        outcome
    }
}

fn seen_by<T: Clone>(principal: &Principal, all: &BTreeMap<Name, T>) -> Vec<T> {
    let seen = all.iter().filter(|(name, _)| principal.sees(&name.tenant));
    seen.map(|(_, entry)| entry.clone()).collect()
}

impl Index {
    fn remove_function(&mut self, name: &Name) -> Option<Arc<FunctionEntry>> {
        let entry = self.functions.remove(name)?;
        for url in entry.record.urls.values() {
            self.urls.remove(&url.id);
        }
        Some(entry)
    }
}
