//! Bringing new code or settings into service. What served before goes on serving until
//! the new version's init has succeeded.
//!
//! Our own deploy waits for that. Lambda's calls return once the package has been opened
//! and the change recorded, and the outcome shows in the function's state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fcfaas_protocol::Loaded;

use super::{Entry, Service};
use crate::budget::NoRoom;
use crate::catalog::tags::Tags;
use crate::catalog::{Failure, FunctionRecord, State, Update, Version, VersionId};
use crate::deployment::{Deployment, Draft};
use crate::function::Function;
use crate::guest::{InitFailed, brief};
use crate::launcher::Timings;
use crate::logs::FunctionLog;
use crate::refusal::{Conflict, NotFound, Rejected};
use crate::scheduler::Pool;

/// How long a change waits for the one before it. AWS clients give up after 60 s.
const TURN: Duration = Duration::from_secs(45);
/// How long an init that no client waits for may wait for memory.
const ROOM: Duration = Duration::from_secs(300);

/// What a deploy found out.
pub struct Deployed {
    pub entry: Arc<Entry>,
    pub loaded: Loaded,
    pub timings: Timings,
}

/// A change that has been recorded, and the version to show for it.
pub type Rollout = (Arc<Entry>, VersionId);

impl Service {
    /// Proves `version`, and then records what `make` gives with that as its `$LATEST`.
    /// Not to be cancelled.
    pub async fn deploy(
        self: &Arc<Self>,
        name: &str,
        version: Version,
        make: impl FnOnce(Result<FunctionRecord, NotFound>, &Version) -> Result<FunctionRecord>,
    ) -> Result<Deployed> {
        let log = self
            .function(name)
            .map(|it| it.log.clone())
            .unwrap_or_default();
        let draft = self.draft(name, version).await?;
        let charge = self.workshop.ledger.reserve(draft.running_bytes()).await?;
        let (deployment, loaded, timings) = draft.prove(log, &charge).await?;
        drop(charge);
        let version = deployment.function.version.clone();
        let commit = self.commit(name, Some(deployment), |old| {
            let mut record = make(old, &version)?;
            (record.latest, record.update) = (version, Update::Successful);
            record.latest.state = State::Active;
            Ok((record, ()))
        });
        let (entry, ()) = commit.await?;
        *entry.unfit.lock() = None;
        tracing::info!(function = name, "deployed");
        Ok(Deployed {
            entry,
            loaded,
            timings,
        })
    }

    /// Records a new function as pending. Not to be cancelled.
    pub async fn create(
        self: &Arc<Self>,
        name: &str,
        version: Version,
        tags: Tags,
        publish: bool,
    ) -> Result<Rollout> {
        let exists = || Conflict(format!("Function already exist: {name}"));
        ensure!(self.function(name).is_err(), exists());
        let draft = self.draft(name, version).await?;
        let commit = self.commit(name, None, |old| {
            ensure!(old.is_err(), exists());
            let mut record = FunctionRecord::new(name.to_owned(), draft.function.version.clone());
            record.tags = tags;
            let shown = publish.then(|| record.publish(None));
            Ok((record, shown))
        });
        let (entry, published) = commit.await?;
        Ok(self.finish_later(entry, draft, None, published))
    }

    /// The function, once no change to it is under way.
    pub async fn settled(&self, name: &str) -> Result<Arc<Entry>> {
        let entry = self.wait_until(name, TURN, |it| !it.is_changing()).await?;
        Ok(entry.ok_or_else(|| busy(name))?)
    }

    /// Records an update of `entry`'s `$LATEST` as in progress. Not to be cancelled.
    pub async fn update(
        self: &Arc<Self>,
        entry: &Entry,
        version: Version,
        publish: bool,
    ) -> Result<Rollout> {
        let name = &entry.record.name;
        let unfit = entry.unfit.lock().clone();
        let mut whole = (unfit.as_ref())
            .and_then(|(unfit, _)| both_halves(&entry.record.latest, unfit, &version));
        let draft = match (self.draft(name, version.clone()).await, whole.clone()) {
            (Ok(draft), _) => Ok(draft),
            (Err(error), None) => Err(error),
            (Err(error), Some(both)) => {
                whole = None;
                self.draft(name, both).await.map_err(|_| error)
            }
        };
        let draft = draft.inspect_err(|_| self.remember_unfit(entry, version))?;
        let (entry, published) = self
            .change(name, |record| {
                let is_as_found = record.newest().revision == entry.record.latest.revision;
                ensure!(is_as_found, busy(name));
                record.update = Update::InProgress(Box::new(draft.function.version.clone()));
                Ok(publish.then(|| record.publish(None)))
            })
            .await?;
        Ok(self.finish_later(entry, draft, whole, published))
    }

    /// Carries on with what was pending when the daemon last stopped.
    pub fn resume_rollouts(self: &Arc<Self>) {
        for entry in self.functions() {
            let record = &entry.record;
            let published = record.all_versions().skip(1);
            for (id, version) in published.chain([(VersionId::Latest, record.newest())]) {
                if version.state == State::Pending {
                    let function = Function::new(&record.name, id, version.clone());
                    tokio::spawn(self.clone().finish(function, None, None, entry.log.clone()));
                }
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

    /// Opens a package, and refuses what can be told to be wrong without running it.
    pub async fn draft(&self, name: &str, version: Version) -> Result<Draft> {
        let limit = self.config.max_instances.get();
        ensure!(
            version.settings.min_warm as usize <= limit,
            Rejected::because(format!(
                "the minimum of warm instances is over max_instances, {limit}"
            ))
        );
        let function = Function::new(name, VersionId::Latest, version);
        Draft::open(&self.workshop, function, &self.workshop.ledger.open()).await
    }

    fn finish_later(
        self: &Arc<Self>,
        entry: Arc<Entry>,
        draft: Draft,
        fallback: Option<Version>,
        published: Option<VersionId>,
    ) -> Rollout {
        let finish = |function, draft, fallback| {
            tokio::spawn(
                self.clone()
                    .finish(function, draft, fallback, entry.log.clone()),
            );
        };
        finish(draft.function.clone(), Some(draft), fallback);
        if let Some(id) = published
            && let Ok(version) = entry.record.version(id)
            && version.state == State::Pending
        {
            finish(
                Function::new(&entry.record.name, id, version.clone()),
                None,
                None,
            );
        }
        (entry, published.unwrap_or(VersionId::Latest))
    }

    /// Runs a pending version's init, and records how it went.
    async fn finish(
        self: Arc<Self>,
        function: Function,
        draft: Option<Draft>,
        fallback: Option<Version>,
        log: FunctionLog,
    ) {
        let Function { name, id, version } = function.clone();
        let mut outcome = self.prove_patiently(function, draft, &log).await;
        if let (Err(_), Some(fallback)) = (&outcome, fallback) {
            let second = self.prove_patiently(Function::new(&name, id, fallback), None, &log);
            outcome = second.await.or(outcome);
        }
        let verdict = match &outcome {
            Ok(deployment) => Ok(deployment.function.version.clone()),
            Err(error) => Err(failure(error)),
        };
        let commit = self.commit(&name, outcome.ok(), |record| {
            let mut record = record?;
            record_verdict(&mut record, id, &version.revision, verdict.clone())?;
            Ok((record, ()))
        });
        match (commit.await, &verdict) {
            (Ok((entry, ())), Ok(_)) if id == VersionId::Latest => *entry.unfit.lock() = None,
            (Ok((entry, ())), Err(_)) if id == VersionId::Latest => {
                self.remember_unfit(&entry, version)
            }
            (Err(error), _) if !error.is::<NotFound>() => {
                tracing::error!(
                    function = name,
                    "it stays pending until the next start: {error:#}"
                );
            }
            _ => {}
        }
        match verdict {
            Ok(_) => tracing::info!(function = name, version = %id, "deployed"),
            Err(Failure { code, .. }) => {
                tracing::warn!(function = name, version = %id, "failed: {code}")
            }
        }
        self.tidy();
    }

    async fn prove_patiently(
        &self,
        function: Function,
        draft: Option<Draft>,
        log: &FunctionLog,
    ) -> Result<Deployment> {
        let (_turn, began) = (self.builders.acquire().await?, Instant::now());
        let running_bytes = self
            .workshop
            .launcher
            .backend
            .running_bytes(function.shape());
        let charge = loop {
            match self.workshop.ledger.reserve(running_bytes).await {
                Err(NoRoom::Now) if began.elapsed() < ROOM => {}
                reserved => break reserved?,
            }
        };
        let draft = match draft {
            Some(draft) => draft,
            None => Draft::open(&self.workshop, function, &charge).await?,
        };
        let (deployment, loaded, _) = draft.prove(log.clone(), &charge).await?;
        let mut writer = log.writer("none");
        for warning in crate::deployment::warnings(&loaded) {
            writer.note(&format!("WARNING {warning}"));
        }
        Ok(deployment)
    }

    fn remember_unfit(&self, entry: &Entry, version: Version) {
        let leases = version
            .blobs()
            .map(|it| self.workshop.store.lease(it))
            .collect();
        *entry.unfit.lock() = Some((version, leases));
    }
}

fn busy(name: &str) -> Conflict {
    Conflict(format!(
        "The operation cannot be performed at this time. An update is in progress for {name}"
    ))
}

/// Lambda's clients change code and settings in two calls, and neither may work without
/// the other, as when a handler is renamed. This is the two together, if `new` is one
/// and `unfit` was the other.
fn both_halves(serving: &Version, unfit: &Version, new: &Version) -> Option<Version> {
    let only_code = |it: &Version| it.code != serving.code && it.is_configured_like(serving);
    let only_settings = |it: &Version| it.code == serving.code && !it.is_configured_like(serving);
    let halves = [(unfit, new), (new, unfit)];
    let (code, settings) = halves
        .into_iter()
        .find(|(a, b)| only_code(a) && only_settings(b))?;
    Some(Version {
        code: code.code.clone(),
        ..settings.revised()
    })
}

/// Fails with [`NotFound`] if the pending `revision` has been replaced or deleted.
fn record_verdict(
    record: &mut FunctionRecord,
    id: VersionId,
    revision: &str,
    verdict: Result<Version, Failure>,
) -> Result<()> {
    let is_update = id == VersionId::Latest && matches!(record.update, Update::InProgress(_));
    let pending = match id {
        VersionId::Latest => record.newest(),
        VersionId::Published(_) => record.version(id)?,
    };
    if pending.revision != revision {
        bail!(NotFound(format!(
            "the revision {revision} has been replaced"
        )));
    }
    let settled = match verdict {
        Ok(proved) => Version {
            state: State::Active,
            ..proved
        },
        Err(failure) if is_update => {
            record.update = Update::Failed(failure);
            return Ok(());
        }
        Err(failure) => Version {
            state: State::Failed(failure),
            ..pending.clone()
        },
    };
    match id {
        VersionId::Latest => (record.latest, record.update) = (settled, Update::Successful),
        VersionId::Published(number) => drop(record.versions.insert(number, settled)),
    }
    Ok(())
}

fn failure(error: &anyhow::Error) -> Failure {
    let (code, reason) = match error.downcast_ref::<InitFailed>() {
        Some(failed) => {
            let (kind, message) = crate::guest::summarise_error(&failed.error);
            ("FunctionError", format!("{failed}: {kind}: {message}"))
        }
        None if error.is::<Rejected>() || error.is::<NoRoom>() => {
            ("InvalidConfiguration", format!("{error:#}"))
        }
        None => {
            tracing::error!("{error:#}");
            ("InternalError", format!("{error:#}"))
        }
    };
    Failure {
        code: code.to_owned(),
        reason: brief(&reason),
    }
}
