//! Brings new code or settings into service. The old version serves until the new version's init
//! has succeeded.
//!
//! `fcfaas deploy` waits for the init. Lambda's calls return once the change has been recorded, and
//! the outcome shows in the function's state.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::deployment::OpenPackage;
use fcfaas_engine::launcher::Timings;
use fcfaas_model::catalog::tags::Tags;
use fcfaas_model::catalog::{
    FunctionRecord, FunctionVersion, InitInfo, Name, State, Update, Version, VersionId,
};
use fcfaas_model::error::{Conflict, NotFound};
use fcfaas_model::{ErrorKind, Result, ensure, require};
use fcfaas_package::Earlier;
use fcfaas_protocol::Loaded;
use jiff::Timestamp;

use super::Deployer;
use crate::registry::FunctionEntry;

/// How long a change waits for the previous change to end. AWS clients give up after 60 s.
const TURN: Duration = Duration::from_secs(45);

pub struct Deployed {
    pub entry: Arc<FunctionEntry>,
    pub loaded: Loaded,
    pub timings: Timings,
}

/// A change that has been recorded, and the version to show for it.
pub type Rollout = (Arc<FunctionEntry>, VersionId);

impl Deployer {
    /// Runs `version`'s init, then stores `make`'s record with `version` as its `$LATEST`.
    /// Not to be cancelled.
    pub async fn deploy(
        self: &Arc<Self>,
        name: &Name,
        version: Version,
        earlier: Option<Earlier>,
        mut make: impl FnMut(Result<FunctionRecord, NotFound>, &Version) -> Result<FunctionRecord>,
    ) -> Result<Deployed> {
        let log = self.registry.function(name).map(|it| it.log.clone());
        let log = log.unwrap_or_default();
        let package = self.open_package_after(name, version, earlier).await?;
        let reservation = package.admit().await?;
        let mut version = package.function.version.clone();
        let (deployment, loaded, timings) = package.prove(log, &reservation).await?;
        version.init = InitInfo::of(&loaded);
        drop(reservation);

        let commit = self.commit(name, Some(deployment), |old| {
            let mut record = make(old, &version)?;
            (record.latest, record.update) = (version.clone(), Update::Successful);
            record.latest.state = State::Active;
            Ok((record, ()))
        });
        let (entry, ()) = commit.await?;
        tracing::info!(function = %name, "deployed");
        Ok(Deployed {
            entry,
            loaded,
            timings,
        })
    }

    /// Records a new function as pending. Not to be cancelled.
    pub async fn create(
        self: &Arc<Self>,
        name: &Name,
        version: Version,
        tags: Tags,
        publish: bool,
    ) -> Result<Rollout> {
        let exists = || Conflict(format!("Function already exist: {}", name.short));
        ensure!(self.registry.function(name).is_err(), exists());
        let package = self.open_package(name, version).await?;
        let commit = self.commit(name, None, |old| {
            ensure!(old.is_err(), exists());
            let mut record = FunctionRecord::new(name.to_owned(), package.function.version.clone());
            record.tags = tags.clone();
            let published = publish.then(|| record.publish(None));
            Ok((record, published))
        });
        let (entry, published) = commit.await?;
        Ok(self.prove_rollout(entry, Some(package), published))
    }

    /// Waits until no change to the function is under way.
    pub async fn settled(&self, name: &Name) -> Result<Arc<FunctionEntry>> {
        let entry = self.registry.wait_until(name, TURN, |it| !it.is_changing());
        Ok(entry.await?.ok_or_else(|| busy(name))?)
    }

    /// Records an update of `old`'s `$LATEST` as in progress. New code that cannot be opened
    /// is refused at once. Not to be cancelled.
    pub async fn update(
        self: &Arc<Self>,
        old: &FunctionRecord,
        mut version: Version,
        publish: bool,
    ) -> Result<Rollout> {
        let name = &old.name;
        version.fallback = old
            .with_failed_half(&version, Timestamp::now())
            .map(Box::new);
        let mut package = None;
        if version.code != old.latest.code {
            let opened = self.open_package(name, version.clone()).await;
            let opened = match (opened, version.fallback) {
                (Err(error), Some(both)) if error.kind == ErrorKind::Rejected => {
                    self.open_package(name, *both).await.map_err(|_| error)
                }
                (opened, _) => opened,
            };
            version = package.insert(opened?).function.version.clone();
        }
        let change = self.change(name, |record| {
            ensure!(record.newest().revision == old.latest.revision, busy(name));
            record.update = Update::InProgress(Box::new(version));
            Ok(publish.then(|| record.publish(None)))
        });
        let (entry, published) = change.await?;
        Ok(self.prove_rollout(entry, package, published))
    }

    /// Opens a package, and rejects the faults that can be found without running it.
    pub async fn open_package(&self, name: &Name, version: Version) -> Result<OpenPackage> {
        self.open_package_after(name, version, None).await
    }

    async fn open_package_after(
        &self,
        name: &Name,
        version: Version,
        earlier: Option<Earlier>,
    ) -> Result<OpenPackage> {
        let limit = self.max_instances();
        require!(
            version.settings.min_warm as usize <= limit,
            "the minimum of warm instances is over max_instances, {limit}"
        );
        let network = &self.factory().launcher.network;
        network.check(&name.tenant, &version.settings.network)?;
        let quotas = &self.installer.quotas;
        quotas.check_memory(&name.tenant, version.settings.memory_mb)?;
        quotas.count_deploy(&name.tenant)?;
        let function = FunctionVersion::new(name, VersionId::Latest, version);
        OpenPackage::open(self.factory(), function, earlier, &self.budget().open()).await
    }

    fn prove_rollout(
        self: &Arc<Self>,
        entry: Arc<FunctionEntry>,
        package: Option<OpenPackage>,
        published: Option<VersionId>,
    ) -> Rollout {
        self.prove_if_pending(&entry, VersionId::Latest, package);
        if let Some(id) = published {
            self.prove_if_pending(&entry, id, None);
        }
        (entry, published.unwrap_or(VersionId::Latest))
    }
}

fn busy(name: &Name) -> Conflict {
    Conflict(format!(
        "The operation cannot be performed at this time. An update is in progress for {}",
        name.short
    ))
}
