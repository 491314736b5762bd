//! Deploys and invokes functions and workflows, and keeps their events and executions.
//! This crate depends on no wire format and no particular VMM.
//!
//! Each part uses only the parts before it: [`records`], [`registry`] and [`catalog`] hold what is deployed,
//! `peers` asks other hosts, [`services`] calls AWS, [`lifecycle`] makes pools, and [`installer`] puts changed records into
//! service. Next come [`deployer`], [`layers`], [`activities`], [`cluster`] and [`invoker`], then the dispatcher of
//! [`events`] and [`executions`], and last [`membership`].

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod activities;
pub mod catalog;
pub mod cluster;
pub mod deployer;
mod dispatcher;
pub mod events;
pub mod executions;
pub mod installer;
pub mod invoker;
pub mod keys;
pub mod layers;
pub mod lifecycle;
pub mod log_files;
pub mod membership;
mod peers;
pub mod quotas;
pub mod records;
pub mod registry;
pub mod services;
mod turns;
mod usage_files;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use activities::Activities;
use catalog::Catalogs;
use cluster::{BucketTiming, Cluster};
use deployer::Deployer;
use dispatcher::Dispatcher;
use events::Events;
use executions::{ExecutionLimits, Executions};
use fcfaas_engine::builder::SnapshotBuilder;
use fcfaas_engine::deployment::DeploymentFactory;
use fcfaas_engine::footprint::Footprints;
use fcfaas_engine::governor;
use fcfaas_engine::launcher::Launcher;
use fcfaas_engine::scheduler::{PoolLimits, Scheduler};
use fcfaas_memory::budget::Budget;
use fcfaas_memory::policy;
use fcfaas_model::Result;
use fcfaas_model::catalog::Name;
use fcfaas_snapshots::Snapshots;
use fcfaas_store::{Store, Table};
use installer::Installer;
use invoker::Invoker;
use keys::{KeyFile, Keys};
use layers::Layers;
use lifecycle::Lifecycle;
use log_files::LogFiles;
use membership::{HowAreYou, Membership};
use peers::{Answerers, Peers};
use quotas::{GiveUp, Quota, Quotas};
use records::Records;
use registry::Registry;
use services::Services;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use usage_files::UsageFiles;

/// The operator's settings that this crate and the crates below it need.
pub struct Options {
    pub state_dir: PathBuf,
    pub policy: policy::Settings,
    pub pools: PoolLimits,
    /// By tenant.
    pub quotas: BTreeMap<String, Quota>,
    pub executions: ExecutionLimits,
    /// The limit on one function's waiting and failed events.
    pub event_backlog_bytes: u64,
    /// The wait before an event's second attempt.
    pub event_retry: Duration,
    pub logs_requests: bool,
    pub log_file_bytes: u64,
    pub bucket: Option<BucketTiming>,
}

/// All of this crate's parts, for the API to use. No part refers back to this struct.
pub struct Control {
    pub launcher: Arc<Launcher>,
    pub scheduler: Arc<Scheduler>,
    pub records: Records,
    pub keys: Arc<Keys>,
    pub registry: Arc<Registry>,
    pub catalogs: Arc<Catalogs>,
    pub installer: Arc<Installer>,
    pub services: Arc<Services>,
    pub quotas: Arc<Quotas>,
    pub log_files: Arc<LogFiles>,
    pub events: Arc<Events>,
    pub deployer: Arc<Deployer>,
    pub layers: Layers,
    pub activities: Activities,
    pub cluster: Arc<Cluster>,
    pub invoker: Arc<Invoker>,
    pub executions: Arc<Executions>,
    pub membership: Arc<Membership>,
    lifecycle: Arc<Lifecycle>,
    dispatcher: Arc<Dispatcher>,
    usage_files: UsageFiles,
    policy: policy::Settings,
    /// The tasks that a shutdown waits for.
    background: TaskTracker,
}

impl Control {
    /// Installs the functions and workflows in `store`. It blocks.
    pub fn open(
        options: Options,
        launcher: Launcher,
        store: Store,
        keys: Arc<Keys>,
        budget: Arc<Budget>,
    ) -> Result<Self> {
        let (launcher, store) = (Arc::new(launcher), Arc::new(store));
        let (backend, host) = (launcher.backend.clone(), launcher.host.clone());
        backend.slow_guests_above(budget.total_bytes);
        let footprints = Arc::new(Footprints::new(budget.clone(), backend.clone()));
        let snapshots = Snapshots::new(backend, host, store.clone(), budget.clone());
        let factory = DeploymentFactory {
            builder: Arc::new(SnapshotBuilder::new(launcher.clone(), snapshots.clone())),
            launcher: launcher.clone(),
            store: store.clone(),
            footprints,
        };
        let scheduler = Scheduler::new(budget.clone(), options.pools, options.logs_requests);

        let (records, registry) = (Records::new(store), Arc::new(Registry::new(keys.clone())));
        let lease = options.bucket.map(|it| it.lease).unwrap_or_default();
        let peers = Peers::new(records.clone(), lease);
        let functions = registry.clone();
        let quotas = Arc::new(Quotas::new(
            options.quotas,
            factory.footprints.clone(),
            records.clone(),
            Box::new(move |name| Some(functions.function(name).ok()?.concurrency.clone())),
            peers.clone(),
        ));
        let usage_files = UsageFiles {
            records: records.clone(),
            scheduler: scheduler.clone(),
        };
        usage_files.restore()?;
        let log_dir = options.state_dir.join("logs");
        let log_files = Arc::new(LogFiles::start(log_dir, options.log_file_bytes)?);
        let events = Events::open(
            records.clone(),
            registry.clone(),
            quotas.clone(),
            peers.clone(),
            options.event_backlog_bytes,
        )?;
        let lifecycle = Lifecycle::new(
            records.clone(),
            registry.clone(),
            factory,
            scheduler.clone(),
        );
        let catalogs = Arc::<Catalogs>::default();
        let services = Arc::new(Services {
            aws: Default::default(),
            launcher: launcher.clone(),
        });
        let installer = Arc::new(Installer {
            catalogs: catalogs.clone(),
            records: records.clone(),
            registry: registry.clone(),
            lifecycle: lifecycle.clone(),
            events: events.clone(),
            log_files: log_files.clone(),
            quotas: quotas.clone(),
            turns: Default::default(),
        });
        installer.install_all()?;

        let deployer = Deployer::new(installer.clone());
        let key_file = KeyFile::of(&options.state_dir);
        let invoker = Arc::new(Invoker {
            registry: registry.clone(),
            lifecycle: lifecycle.clone(),
            events: events.clone(),
            quotas: quotas.clone(),
            limits: options.pools,
            budget,
        });
        let cluster = Cluster::new(
            installer.clone(),
            deployer.clone(),
            snapshots,
            key_file,
            options.bucket,
        );
        let executions = Executions::new(
            records.clone(),
            invoker.clone(),
            cluster.clone(),
            peers.clone(),
            services.clone(),
            options.executions,
        );
        Ok(Self {
            membership: Arc::new(Membership {
                records: records.clone(),
                installer: installer.clone(),
                events: events.clone(),
                executions: executions.clone(),
                silent_members: 0.into(),
                no_claims_until: None.into(),
                peers,
            }),
            layers: Layers {
                records: records.clone(),
                installer: installer.clone(),
            },
            activities: Activities {
                records: records.clone(),
                installer: installer.clone(),
            },
            cluster,
            dispatcher: Arc::new(Dispatcher {
                records: records.clone(),
                registry: registry.clone(),
                events: events.clone(),
                invoker: invoker.clone(),
                catalogs: catalogs.clone(),
                services: services.clone(),
                retry_pause: options.event_retry,
            }),
            executions,
            policy: options.policy,
            background: TaskTracker::new(),
            launcher,
            scheduler,
            records,
            keys,
            registry,
            catalogs,
            installer,
            services,
            quotas,
            usage_files,
            log_files,
            events,
            deployer,
            invoker,
            lifecycle,
        })
    }

    /// Resumes what the last daemon left unfinished, and starts the work that no client waits
    /// for. No event or execution begins once `stopping` is cancelled.
    pub async fn start(&self, stopping: &CancellationToken) -> Result<()> {
        tokio::spawn(governor::govern(self.scheduler.clone(), self.policy));
        tokio::spawn(self.usage_files.clone().keep_saving());
        tokio::spawn(self.cluster.clone().follow_bucket());
        let stored = self
            .records
            .with_store(|it| Ok(it.keys(Table::Executions)?));
        self.executions.adopt(stored.await?).await?;
        self.deployer.prove_pending(Duration::ZERO);
        self.background
            .spawn(self.dispatcher.clone().run(stopping.clone()));
        self.background
            .spawn(self.executions.clone().keep_up(stopping.clone()));
        Ok(())
    }

    /// Joins the other hosts of the bucket, which reach `listener` at `address`. Call it after
    /// [`Self::start`].
    pub fn join(&self, listener: TcpListener, address: SocketAddr, stopping: &CancellationToken) {
        let mut answerers = Answerers::new(self.membership.peers.clone());
        answerers.add::<HowAreYou>(&self.membership);
        answerers.add::<GiveUp>(&self.quotas);
        self.events.answer_with(&mut answerers);
        self.executions.answer_with(&mut answerers);
        tokio::spawn(answerers.serve(listener));
        tokio::spawn(self.membership.clone().run(address, stopping.clone()));
    }

    /// Holds guests to their reservations. The caller must run this future, and promptly, for as
    /// long as any guest runs.
    pub fn watch_guests(&self) -> impl Future<Output = ()> + use<> {
        self.launcher
            .watcher
            .clone()
            .run(self.scheduler.budget.clone())
    }

    /// Writes the logs and the usage that are only in memory, and hands this host's work to the
    /// others. Call it once every guest has ended. It blocks.
    pub fn close(&self) {
        self.membership.leave();
        self.log_files.flush();
        self.usage_files.save();
    }

    /// Deletes a workflow, and stops and discards its executions. Not to be cancelled.
    pub async fn delete_workflow(&self, name: &Name) -> Result<()> {
        self.deployer.delete_workflow(name).await?;
        self.executions.discard_orphans(name).await
    }

    /// After `stopping`, waits until every request has run and every instance has ended.
    pub async fn drain(&self) {
        self.background.close();
        self.background.wait().await;
        self.lifecycle.drain().await;
    }
}
