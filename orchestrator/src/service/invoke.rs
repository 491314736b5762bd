//! From a name to the pool that runs a request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::OwnedMutexGuard;

use super::{Entry, Service};
use crate::catalog::{FunctionRecord, State, Target, VersionId};
use crate::deployment::EARLY_RENEWAL;
use crate::guest::InitFailed;
use crate::instance::{Answer, Origin, Request};
use crate::refusal::{Conflict, Throttled, TooDeep};
use crate::scheduler::Pool;
use crate::start::Start;
use crate::uplink::MAX_DEPTH;
use fcfaas_memory::budget::Charge;

/// How long a request waits for a pending version, where Lambda would refuse it at once.
const PENDING: Duration = Duration::from_secs(300);
/// The same for a call from a function, whose own init may be what that version waits for.
const PENDING_NESTED: Duration = Duration::from_secs(10);
/// How long an init that has failed again stands for every request.
const BACK_OFF: Duration = Duration::from_secs(2);

impl Service {
    /// Runs a request. As on Lambda, an init that fails for it is its error.
    pub async fn invoke(self: &Arc<Self>, target: &Target, mut request: Request) -> Result<Answer> {
        ensure!(request.depth <= MAX_DEPTH, TooDeep);
        let entry = self.function(&target.name)?;
        let id = entry
            .record
            .route(target.qualifier.as_deref(), fastrand::f64)?;
        let permit = entry.admit().inspect_err(|_| {
            entry
                .pools
                .get(&id)
                .inspect(|pool| pool.tally_throttled(&request.id));
        });
        request.permit = Some(permit?);
        request.qualifier.clone_from(&target.qualifier);
        let wants_log_tail = request.wants_log_tail;
        let run = async {
            let pool = self.pool_of(entry, id, request.depth).await?;
            self.run_fresh(pool, request).await
        };
        run.await.or_else(|error| {
            error.downcast::<InitFailed>().map(|failed| Answer {
                payload: failed.error,
                failed: true,
                log_tail: wants_log_tail.then_some(failed.log_tail),
                duration: Duration::ZERO,
                phases: None,
                origin: Origin {
                    start: Start::Boot,
                    instance: "none".to_owned(),
                    version: id,
                },
            })
        })
    }

    async fn pool_of(&self, mut entry: Arc<Entry>, id: VersionId, depth: u32) -> Result<Arc<Pool>> {
        if !entry.pools.contains_key(&id) {
            self.check_queue(&entry)?;
            let is_settled = |it: &FunctionRecord| it.pending(id).is_none();
            let patience = if depth == 0 { PENDING } else { PENDING_NESTED };
            let settled = self
                .wait_until(&entry.record.name, patience, is_settled)
                .await?;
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

    /// Runs a request from a checkpoint that is within the function's maximum age.
    async fn run_fresh(self: &Arc<Self>, pool: Arc<Pool>, request: Request) -> Result<Answer> {
        let (staleness, ledger) = (pool.deployment.staleness(), &self.workshop.ledger);
        if staleness >= 1.0 {
            let (charge, workload) = (ledger.open(), &pool.deployment.workload);
            self.check_queue(&*self.function(workload.name())?)?;
            let turn = pool.renewing.clone().lock_owned().await;
            tokio::spawn(self.clone().renew(pool.clone(), turn, charge)).await??;
            let renewed = self
                .pool_of(
                    self.function(workload.name())?,
                    workload.version(),
                    request.depth,
                )
                .await?;
            let mut answer = renewed.invoke(request).await?;
            answer.origin.start = Start::Boot;
            return Ok(answer);
        }
        if staleness >= EARLY_RENEWAL
            && let Ok(turn) = pool.renewing.clone().try_lock_owned()
            && let Some(charge) = ledger.reserve_spare(pool.deployment.running_bytes())
        {
            tokio::spawn(self.clone().renew(pool.clone(), turn, charge));
        }
        pool.invoke(request).await
    }

    /// Holds requests that wait before their pool to the same limit as those in it.
    fn check_queue(&self, entry: &Entry) -> Result<(), Throttled> {
        let limit = self
            .config
            .max_queue
            .saturating_add(self.config.max_instances.get());
        (entry.requests_in_flight() <= limit)
            .then_some(())
            .ok_or(Throttled::QueueFull)
    }

    /// Replaces a pool with one whose init has just run, unless it has been replaced.
    async fn renew(
        self: Arc<Self>,
        old: Arc<Pool>,
        mut last_failure: OwnedMutexGuard<Option<(Instant, InitFailed)>>,
        charge: Arc<Charge>,
    ) -> Result<()> {
        if let Some((_, failed)) = last_failure
            .as_ref()
            .filter(|(when, _)| when.elapsed() < BACK_OFF)
        {
            return Err(failed.clone().into());
        }
        if !old.is_retired() {
            let renewed = old.deployment.renewed(&charge).await.inspect_err(|error| {
                tracing::warn!(
                    function = %old.deployment.workload.name(),
                    "cannot run init again: {error:#}"
                );
                *last_failure = error
                    .downcast_ref()
                    .cloned()
                    .map(|failed| (Instant::now(), failed));
            });
            let renewed = Pool::new(renewed?, self.roster.clone(), &self.config);
            self.replace_pool(old.deployment.workload.version(), &old, renewed)
                .await;
        }
        Ok(())
    }
}
