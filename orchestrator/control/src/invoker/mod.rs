//! Routes a request from a function's name to the pool that runs it.

mod workflows;

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::answer::{Answer, Origin};
use fcfaas_engine::request::Request;
use fcfaas_engine::scheduler::{Pool, PoolLimits};
use fcfaas_memory::budget::Budget;
use fcfaas_model::catalog::{FunctionRecord, State, Target, VersionId};
use fcfaas_model::error::{Conflict, Throttled};
use fcfaas_model::start::Start;
use fcfaas_model::{Error, ErrorKind, Result, ensure};

use crate::events::{Events, check_caller_id};
use crate::lifecycle::Lifecycle;
use crate::quotas::{Demand, Quotas};
use crate::registry::{FunctionEntry, Registry};

/// How long a request waits for a pending version, where Lambda would refuse it at once.
const PENDING: Duration = Duration::from_secs(300);
/// A call from a function waits less, as the pending version may be waiting for that function.
const PENDING_NESTED: Duration = Duration::from_secs(10);

pub struct Invoker {
    pub(crate) registry: Arc<Registry>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) events: Arc<Events>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) limits: PoolLimits,
}

impl Invoker {
    /// Runs a request. As on Lambda, a failed init is returned as the function's error.
    pub async fn invoke(&self, target: &Target, mut request: Request) -> Result<Answer> {
        let entry = self.registry.function(&target.name)?;
        entry.check_depth(request.depth)?;
        let id = entry
            .record
            .route(target.qualifier.as_deref(), fastrand::f64)?;
        let version = entry.record.version(id)?;
        check_caller_id(version, &request)?;
        let demand = Demand {
            memory_mib: version.settings.memory_mb,
            reserved: entry.record.reserved_concurrency,
            is_event: request.is_event,
        };
        let permit = self
            .quotas
            .admit(&target.name, &entry.concurrency, demand)
            .await;
        if let (Err(_), Some(pool)) = (&permit, entry.pools.get(&id)) {
            pool.tally_throttled(&request.id);
        }
        request.permit = Some(Box::new(permit?));
        request.qualifier.clone_from(&target.qualifier);
        let wants_log_tail = request.wants_log_tail;
        let run = async {
            let pool = self.pool_of(entry, id, request.depth).await?;
            let (lifecycle, call) = (&self.lifecycle, request.call.as_ref());
            if !lifecycle.renew_if_stale(&pool, &request.id, call).await? {
                return pool.invoke(request).await;
            }
            let entry = self.registry.function(&target.name)?;
            let renewed = self.pool_of(entry, id, request.depth).await?;
            let mut answer = renewed.invoke(request).await?;
            answer.origin.start = Start::Boot;
            Ok(answer)
        };
        match run.await {
            Err(Error {
                kind: ErrorKind::InitFailed(failed),
                ..
            }) => Ok(Answer {
                payload: failed.error,
                failed: true,
                log_tail: wants_log_tail.then_some(failed.log_tail),
                duration: Duration::ZERO,
                phases: None,
                origin: Origin::of_boot("none".to_owned(), id),
            }),
            outcome => outcome,
        }
    }

    /// How many of one function's events may run at once on this host.
    pub fn max_events(&self) -> usize {
        self.limits.max_events()
    }

    /// Finds a version's pool, and first waits if the version is pending.
    async fn pool_of(
        &self,
        mut entry: Arc<FunctionEntry>,
        id: VersionId,
        depth: u32,
    ) -> Result<Arc<Pool>> {
        if !entry.pools.contains_key(&id) {
            // Requests that wait for a pool have the same limit as requests inside a pool.
            ensure!(
                entry.concurrency.in_flight() <= self.limits.max_requests(),
                Throttled::QueueFull
            );
            let is_settled = |it: &FunctionRecord| it.pending(id).is_none();
            let patience = if depth == 0 { PENDING } else { PENDING_NESTED };
            let name = &entry.record.name;
            let settled = self.registry.wait_until(name, patience, is_settled).await?;
            entry = settled.unwrap_or(entry);
        }
        if let Some(pool) = entry.pools.get(&id) {
            return Ok(pool.clone());
        }
        let state = &entry.record.version(id)?.state;
        let mut message = format!(
            "the function cannot be invoked in the state {}",
            state.name()
        );
        if let State::Failed(failure) = state {
            message += &format!(": {}", failure.reason);
        }
        Err(Conflict(message).into())
    }
}
