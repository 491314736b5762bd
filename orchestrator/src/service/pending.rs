//! The inits that no client waits for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::{Entry, Service};
use crate::access::Principal;
use crate::bucket::is_outage;
use crate::catalog::{Failure, FunctionRecord, InitInfo, Version, VersionId};
use crate::deployment::{Deployment, Draft, warnings};
use crate::function::Function;
use crate::guest::InitFailed;
use crate::logs::FunctionLog;
use crate::refusal::{NotFound, Rejected};
use crate::scheduler::Pool;
use crate::text::brief;
use fcfaas_memory::budget::NoRoom;

/// How long a pending version waits for memory.
const ROOM: Duration = Duration::from_secs(300);
const BACK_OFF: Duration = Duration::from_secs(2);

impl Service {
    /// Carries on with what was pending when the daemon last stopped.
    pub fn resume_pending(self: &Arc<Self>) {
        for entry in self.functions(&Principal::Operator) {
            for (id, _) in entry.record.all_versions() {
                self.prove_if_pending(&entry, id, None);
            }
        }
    }

    /// Makes a newly published version's snapshot ahead of its first request.
    pub(super) fn prepare(self: &Arc<Self>, pool: &Arc<Pool>) {
        let (this, pool) = (self.clone(), pool.clone());
        tokio::spawn(async move {
            let _turn = this.builders.acquire().await;
            let (deployment, ledger) = (&pool.deployment, &this.workshop.ledger);
            if !pool.is_retired()
                && let Some(charge) = ledger.reserve_spare(deployment.running_bytes())
            {
                // Its first request tries again, and gets the error.
                let _ = deployment.source(&charge).await;
            }
        });
    }

    /// `draft` saves opening its package again.
    pub(super) fn prove_if_pending(
        self: &Arc<Self>,
        entry: &Entry,
        id: VersionId,
        draft: Option<Draft>,
    ) {
        if let Some(version) = entry.record.pending(id) {
            let function = Function::new(&entry.record.name, id, version.clone());
            tokio::spawn(self.clone().settle(function, draft, entry.log.clone()));
        }
    }

    /// Runs a pending version's init and records how it went, unless it goes meanwhile.
    async fn settle(self: Arc<Self>, function: Function, draft: Option<Draft>, log: FunctionLog) {
        let Function { name, id, version } = &function;
        let has_gone = |it: &FunctionRecord| {
            it.pending(*id)
                .is_none_or(|it| it.revision != version.revision)
        };
        let prove = async {
            let outcome = self.prove_patiently(&function, draft, &log).await;
            match version
                .fallback()
                .filter(|_| outcome.as_ref().is_err_and(is_its_own_fault))
            {
                Some(both) => (self
                    .prove_patiently(&Function::new(name, *id, both), None, &log)
                    .await)
                    .or(outcome),
                None => outcome,
            }
        };
        let outcome = tokio::select! {
            outcome = prove => outcome,
            _ = self.wait_until(name, Duration::MAX, has_gone) => return self.tidy(),
        };
        let verdict = outcome
            .as_ref()
            .map(|(_, version)| version.clone())
            .map_err(failure);
        let mut proved = outcome.ok().map(|(deployment, _)| deployment);
        loop {
            let commit = self.commit(name, proved.take(), |record| {
                let mut record = record?;
                anyhow::ensure!(
                    !has_gone(&record),
                    NotFound("it has been replaced".to_owned())
                );
                record.settle(*id, verdict.clone());
                Ok((record, ()))
            });
            match (commit.await, &verdict) {
                (Ok(_), Ok(_)) => break tracing::info!(function = %name, version = %id, "deployed"),
                (Ok(_), Err(it)) => {
                    break tracing::warn!(function = %name, version = %id, "failed: {}", it.code);
                }
                (Err(error), _) if error.is::<NotFound>() => break self.tidy(),
                (Err(error), _) => tracing::error!(function = %name, "it stays pending: {error:#}"),
            }
            sleep(BACK_OFF * 5).await;
        }
    }

    async fn prove_patiently(
        &self,
        function: &Function,
        mut draft: Option<Draft>,
        log: &FunctionLog,
    ) -> Result<(Deployment, Version)> {
        let (ledger, mut first_try) = (&self.workshop.ledger, None);
        let running_bytes = self
            .workshop
            .launcher
            .backend
            .running_bytes(function.shape());
        loop {
            // An open package takes memory, so none waits in line.
            let draft = draft
                .take()
                .filter(|_| self.builders.available_permits() > 0);
            let attempt = async {
                let _turn = self.builders.acquire().await?;
                // Only once does it stand in the line for memory, where it holds up requests.
                let charge = match first_try {
                    None => ledger.reserve(running_bytes).await?,
                    Some(_) => ledger.reserve_spare(running_bytes).ok_or(NoRoom::Now)?,
                };
                charge.adopt();
                let draft = match draft {
                    Some(draft) => draft,
                    None => Draft::open(&self.workshop, function.clone(), None, &charge).await?,
                };
                let version = draft.function.version.clone();
                anyhow::Ok((draft.prove(log.clone(), &charge).await?, version))
            };
            match attempt.await {
                Ok(((deployment, loaded, _), version)) => {
                    let mut writer = log.writer("none");
                    for warning in warnings(&loaded) {
                        writer.note(&format!("WARNING {warning}"));
                    }
                    let init = InitInfo::of(&loaded);
                    if let Some(text) = init.as_ref().and_then(InitInfo::explanation) {
                        writer.note(&format!("NOTE {text}"));
                    }
                    return Ok((deployment, Version { init, ..version }));
                }
                // That is no verdict on the version, which another host may be proving. The try
                // counts as the first, so that later ones stay out of the line for memory.
                Err(error) if is_outage(&error) => first_try = Some(Instant::now()),
                Err(error) => {
                    let has_time = first_try.get_or_insert_with(Instant::now).elapsed() < ROOM;
                    anyhow::ensure!(
                        has_time && error.downcast_ref() == Some(&NoRoom::Now),
                        error
                    );
                }
            }
            sleep(BACK_OFF).await;
        }
    }
}

fn is_its_own_fault(error: &anyhow::Error) -> bool {
    error.is::<InitFailed>() || error.is::<Rejected>()
}

fn failure(error: &anyhow::Error) -> Failure {
    let as_it_is = || brief(&format!("{error:#}"));
    let (code, reason) = match error.downcast_ref::<InitFailed>() {
        Some(failed) => ("FunctionError", failed.summary()),
        None if error.is::<Rejected>() => ("InvalidConfiguration", as_it_is()),
        None => {
            tracing::error!("{error:#}");
            ("InternalError", as_it_is())
        }
    };
    let code = code.to_owned();
    Failure { code, reason }
}
