//! Runs the inits of pending versions, which no client waits for.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::deployment::{Deployment, OpenPackage, warnings};
use fcfaas_engine::logs::FunctionLog;
use fcfaas_memory::budget::NoRoom;
use fcfaas_model::catalog::{
    Failure, FunctionRecord, FunctionVersion, InitInfo, Version, VersionId,
};
use fcfaas_model::error::NotFound;
use fcfaas_model::principal::Principal;
use fcfaas_model::text::brief;
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use tokio::time::{Instant, sleep};

use super::Deployer;
use crate::registry::FunctionEntry;

/// How long a pending version waits for memory.
const ROOM: Duration = Duration::from_secs(300);
const BACK_OFF: Duration = Duration::from_secs(2);

impl Deployer {
    /// Begins the init of each version that has been pending here for `at_least`, to finish work
    /// that the previous daemon or another host abandoned.
    pub fn prove_pending(self: &Arc<Self>, at_least: Duration) {
        let all = self.registry.functions(&Principal::Operator);
        for entry in all.iter().filter(|it| it.installed.elapsed() >= at_least) {
            for (id, _) in entry.record.all_versions() {
                self.prove_if_pending(entry, id, None);
            }
        }
    }

    /// Begins a pending version's init. A given `package` need not be opened again.
    pub(super) fn prove_if_pending(
        self: &Arc<Self>,
        entry: &FunctionEntry,
        id: VersionId,
        package: Option<OpenPackage>,
    ) {
        if let Some(version) = entry.record.pending(id)
            && self.proving.lock().insert(version.revision.clone())
        {
            let function = FunctionVersion::new(&entry.record.name, id, version.clone());
            let (this, log) = (self.clone(), entry.log.clone());
            tokio::spawn(async move {
                this.settle(&function, package, log).await;
                this.proving.lock().remove(&function.version.revision);
            });
        }
    }

    /// Runs a pending version's init and records the outcome. Stops if the version is replaced.
    async fn settle(
        &self,
        function: &FunctionVersion,
        package: Option<OpenPackage>,
        log: FunctionLog,
    ) {
        let FunctionVersion { name, id, version } = function;
        let has_gone = |it: &FunctionRecord| {
            it.pending(*id)
                .is_none_or(|it| it.revision != version.revision)
        };
        let prove = async {
            let outcome = self.prove_with_retries(function, package, &log).await;
            let is_at_fault = outcome.as_ref().is_err_and(is_its_own_fault);
            let Some(both) = version.fallback().filter(|_| is_at_fault) else {
                return outcome;
            };
            let both = FunctionVersion::new(name, *id, both);
            self.prove_with_retries(&both, None, &log).await.or(outcome)
        };
        let outcome = tokio::select! {
            outcome = prove => outcome,
            _ = self.registry.wait_until(name, Duration::MAX, has_gone) => return self.records.tidy(),
        };
        let verdict = outcome
            .as_ref()
            .map(|(_, version)| version.clone())
            .map_err(failure);
        let mut proved = outcome.ok().map(|(deployment, _)| deployment);
        loop {
            let commit = self.commit(name, proved.take(), |record| {
                let mut record = record?;
                ensure!(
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
                (Err(error), _) if error.kind == ErrorKind::NotFound => break self.records.tidy(),
                (Err(error), _) => tracing::error!(function = %name, "it stays pending: {error}"),
            }
            sleep(BACK_OFF * 5).await;
        }
    }

    async fn prove_with_retries(
        &self,
        function: &FunctionVersion,
        mut package: Option<OpenPackage>,
        log: &FunctionLog,
    ) -> Result<(Deployment, Version)> {
        let mut first_try = None;
        let (factory, builders) = (self.factory(), &self.lifecycle.builders);
        let footprint = factory.footprints.of(&function.clone().into());
        loop {
            // An open package takes memory, so it is dropped if the init must wait for its turn.
            let package = package.take().filter(|_| builders.available_permits() > 0);
            let attempt = async {
                let _turn = builders.acquire().await;
                // Only the first try queues for memory, since queueing holds up requests.
                let reservation = match first_try {
                    None => footprint.admit(footprint.empty_bytes).await?,
                    Some(_) => footprint
                        .admit_if_free(footprint.empty_bytes)
                        .ok_or(NoRoom::Now)?,
                };
                reservation.allow_waiting();
                let package = match package {
                    Some(package) => package,
                    None => {
                        OpenPackage::open(factory, function.clone(), None, &reservation).await?
                    }
                };
                let version = package.function.version.clone();
                Ok::<_, Error>((package.prove(log.clone(), &reservation).await?, version))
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
                // An outage says nothing about the version, which another host may be proving.
                // Setting `first_try` keeps later tries out of the queue for memory.
                Err(error) if error.is_outage() => first_try = Some(Instant::now()),
                Err(error) => {
                    let has_time = first_try.get_or_insert_with(Instant::now).elapsed() < ROOM;
                    ensure!(has_time && error.is_lack_of_memory(), error);
                }
            }
            sleep(BACK_OFF).await;
        }
    }
}

fn is_its_own_fault(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::InitFailed(_) | ErrorKind::Rejected)
}

fn failure(error: &Error) -> Failure {
    let message = || brief(&error.to_string());
    let (code, reason) = match &error.kind {
        ErrorKind::InitFailed(failed) => ("FunctionError", failed.summary()),
        ErrorKind::Rejected => ("InvalidConfiguration", message()),
        _ => {
            tracing::error!("{error}");
            ("InternalError", message())
        }
    };
    let code = code.to_owned();
    Failure { code, reason }
}
