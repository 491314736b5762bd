//! A function's entry in the registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::scheduler::Pool;
use fcfaas_engine::workflow::Placement;
use fcfaas_model::catalog::{FunctionRecord, FunctionVersion, Isolation, VersionId};
use fcfaas_model::error::NotFound;
use tokio::time::Instant;

use crate::quotas::Concurrency;

/// A function in service. An entry is immutable: a change replaces it.
#[derive(Clone)]
pub struct FunctionEntry {
    pub record: FunctionRecord,
    /// A pool for each active version.
    pub pools: BTreeMap<VersionId, Arc<Pool>>,
    pub log: FunctionLog,
    pub(crate) concurrency: Concurrency,
    /// When this host learnt of the record.
    pub(crate) installed: Instant,
}

impl FunctionEntry {
    /// Refuses a request at the end of a long chain of calls, unless the function allows that.
    pub(crate) fn check_depth(&self, depth: u32) -> fcfaas_model::Result<()> {
        match self.record.allows_recursion {
            true => Ok(()),
            false => fcfaas_model::checks::check_depth(depth),
        }
    }

    /// Adds a line of the host's own to the function's log.
    pub fn note(&self, text: &str) {
        self.log.writer("none").note(text);
    }

    pub fn all_pools(&self) -> Vec<Arc<Pool>> {
        self.pools.values().cloned().collect()
    }

    /// Where a workflow's task that names this function and `qualifier` can run.
    pub(crate) fn placement(&self, qualifier: Option<&str>) -> Result<Placement, NotFound> {
        let record = &self.record;
        let id = record.resolve(qualifier)?;
        let alias = qualifier.and_then(|it| record.aliases.get(it));
        Ok(Placement::Outside(match self.pools.get(&id) {
            None => "it is not active",
            Some(pool) if pool.deployment.isolation() == Isolation::Vm => "it has `vm` isolation",
            Some(_) if record.reserved_concurrency.is_some() => "it has reserved concurrency",
            Some(_) if record.version(id)?.needs_caller_id() => {
                "it needs a tenant id, which no task can give"
            }
            Some(_) if alias.is_some_and(|it| it.canary.is_some()) => {
                "its alias splits requests between two versions"
            }
            Some(_) => {
                let function = FunctionVersion::new(&record.name, id, record.version(id)?.clone());
                return Ok(Placement::Inside(Box::new(function), self.log.clone()));
            }
        }))
    }
}
