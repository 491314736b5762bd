//! One revision of a function or a workflow, and where its new instances come from.

mod package;
mod storing;

use std::sync::{Arc, OnceLock};

use fcfaas_memory::budget::{RETRY_PERIOD, Reservation};
use fcfaas_model::Result;
use fcfaas_model::catalog::{InitInfo, Isolation};
use fcfaas_model::error::Rejected;
use fcfaas_model::start::Start;
use fcfaas_model::text::brief;
use fcfaas_protocol::{Checkpoint, Loaded};
use fcfaas_snapshots::{FunctionSnapshot, SnapshotRecord};
use fcfaas_store::{Lease, Store};
use fcfaas_vmm::backend::BackendKind;
use jiff::Timestamp;
pub use package::OpenPackage;
use parking_lot::Mutex;

use crate::builder::SnapshotBuilder;
use crate::footprint::{Footprint, Footprints};
use crate::health::Health;
use crate::launcher::{Booted, Launcher, StartFrom, Timings, new_instance_id};
use crate::logs::FunctionLog;
use crate::meters::Meters;
use crate::network::WorkloadNetwork;
use crate::program::{Program, Spec};
use crate::watcher::Watcher;
use crate::workload::Workload;

/// The fraction of its maximum age at which a busy function runs init again in the background.
pub const EARLY_RENEWAL: f64 = 0.8;
/// The maximum age of an init that used the network. Lambda's environments also last a few hours.
const DEFAULT_MAX_AGE_SECONDS: u32 = 3 * 3600;
/// A snapshot that proves damaged twice is damaged in the bucket too, and must be rebuilt.
const MAX_ADOPTIONS: Adoptions = 2;

/// How many times a snapshot has been fetched from the bucket.
type Adoptions = u8;

/// Makes deployments, and gives each the means to start guests and to keep its snapshot.
#[derive(Clone)]
pub struct DeploymentFactory {
    pub launcher: Arc<Launcher>,
    pub builder: Arc<SnapshotBuilder>,
    pub store: Arc<Store>,
    pub footprints: Arc<Footprints>,
}

pub struct Deployment {
    pub workload: Workload,
    pub log: FunctionLog,
    pub network: WorkloadNetwork,
    pub footprint: Footprint,
    pub health: Arc<Mutex<Health>>,
    pub meters: Arc<Mutex<Meters>>,
    factory: DeploymentFactory,
    stored: Mutex<Option<Arc<SnapshotRecord>>>,
    /// Made at deploy, and again for the first request after a restart or an unload.
    source: Mutex<Option<Source>>,
    /// The outcome of the first init, if instances are not cloned from a snapshot.
    first_load: OnceLock<Loaded>,
    /// Held by the task that is making the source.
    recovering: tokio::sync::Mutex<Adoptions>,
    _code: Vec<Lease>,
}

#[derive(Clone)]
pub enum Source {
    Snapshot(Arc<FunctionSnapshot>),
    /// Without a snapshot, each instance runs init itself.
    Code {
        program: Arc<Program>,
        staged: Timestamp,
    },
}

impl Source {
    fn code(program: Program) -> Self {
        let (program, staged) = (Arc::new(program), Timestamp::now());
        Self::Code { program, staged }
    }
}

impl DeploymentFactory {
    /// A deployment whose init has yet to run.
    pub fn create(&self, workload: Workload, log: FunctionLog) -> Deployment {
        Deployment {
            network: self.launcher.network.of_workload(&workload, log.clone()),
            footprint: self.footprints.of(&workload),
            _code: workload.lease(&self.store),
            health: Arc::default(),
            meters: Arc::default(),
            stored: Mutex::default(),
            source: Mutex::default(),
            first_load: OnceLock::new(),
            recovering: Default::default(),
            factory: self.clone(),
            workload,
            log,
        }
    }

    /// A deployment of a recorded version, with its stored snapshot if any. Reads nothing large.
    pub fn reopen(&self, workload: Workload, log: FunctionLog) -> Deployment {
        let stored = self.store.get::<SnapshotRecord>(&workload.key());
        let stored = stored
            .ok()
            .flatten()
            .filter(|it| it.revision == workload.revision());
        let deployment = self.create(workload, log);
        deployment.set_stored(stored);
        deployment
    }
}

impl Deployment {
    /// Moves the deployment's past and future output to `log`.
    pub fn logging_to(mut self, log: &FunctionLog) -> Self {
        if !self.log.is_same_as(log) {
            for line in self.log.reader().take() {
                log.push(line);
            }
            self.network = (self.factory.launcher.network).of_workload(&self.workload, log.clone());
            self.log = log.clone();
        }
        self
    }

    pub fn backend_kind(&self) -> BackendKind {
        self.factory.launcher.backend.kind()
    }

    pub fn uses_kvm(&self) -> bool {
        self.factory.launcher.backend.uses_kvm()
    }

    /// Whether its instances are clones of a snapshot, which pools and deduplication need.
    pub fn is_cloned(&self) -> bool {
        self.factory.launcher.clones_functions()
    }

    /// Runs init, and keeps the result as the source of new instances.
    pub async fn prove(&self, reservation: &Arc<Reservation>) -> Result<(Loaded, Timings)> {
        let program = self.factory.stage(&self.workload, reservation).await?;
        self.prove_staged(program, reservation).await
    }

    async fn prove_staged(
        &self,
        program: Program,
        reservation: &Arc<Reservation>,
    ) -> Result<(Loaded, Timings)> {
        let (builder, tenant) = (&self.factory.builder, &self.workload.name().tenant);
        let (source, loaded, timings) = if self.is_cloned() {
            let (snapshot, timings) = builder
                .build(tenant, program, &self.network, reservation)
                .await?;
            let loaded = snapshot.loaded.clone();
            (Source::Snapshot(snapshot), loaded, timings)
        } else {
            let trial = self
                .initialise(&new_instance_id(), &program, reservation)
                .await?;
            trial.guest.end().await;
            (Source::code(program), trial.loaded, trial.timings)
        };
        *self.source.lock() = Some(source);
        Ok((loaded, timings))
    }

    /// Starts an instance that runs init itself.
    pub async fn initialise(
        &self,
        id: &str,
        program: &Program,
        reservation: &Arc<Reservation>,
    ) -> Result<Booted> {
        let (launcher, builder) = (&self.factory.launcher, &self.factory.builder);
        let network = &self.network;
        let mut program = program.clone();
        program.guest_spec.reservation = Some(reservation.clone());
        if let (Spec::Function(spec), Some(first)) = (&mut program.spec, self.first_load.get()) {
            spec.sharing.clone_from(&first.sharing);
        }
        let booted = match launcher.start_from {
            StartFrom::Nothing => launcher.boot(id, &program, network).await?,
            _ => builder.initialise_on_base(id, &program, network).await?,
        };
        self.first_load.get_or_init(|| booted.loaded.clone());
        Ok(booted)
    }

    /// A new deployment of the same revision, with init run again.
    pub async fn renewed(&self, reservation: &Arc<Reservation>) -> Result<Self> {
        let renewed = Self {
            health: self.health.clone(),
            meters: self.meters.clone(),
            ..self.factory.create(self.workload.clone(), self.log.clone())
        };
        renewed.source(reservation).await?;
        Ok(renewed)
    }

    /// The source's age as a fraction of its maximum age; 0 with no maximum or no source.
    pub fn staleness(&self) -> f64 {
        match &*self.source.lock() {
            Some(Source::Snapshot(it)) => self.snapshot_staleness(it.initialised, &it.loaded),
            Some(Source::Code { staged, .. }) => self.age_used(*staged, self.first_load.get()),
            None => 0.0,
        }
    }

    /// A snapshot that holds AWS keys which have since been replaced counts as expired.
    fn snapshot_staleness(&self, initialised: Timestamp, loaded: &Loaded) -> f64 {
        let mut key_ids = loaded.held_key_ids.iter();
        match key_ids.all(|id| self.network.has_key(id)) {
            true => self.age_used(initialised, Some(loaded)),
            false => 1.0,
        }
    }

    fn age_used(&self, initialised: Timestamp, loaded: Option<&Loaded>) -> f64 {
        let age = Timestamp::now().duration_since(initialised).as_secs_f64();
        let limit = self.max_age_seconds(loaded.is_some_and(|it| it.used_network));
        limit.map_or(0.0, |limit| age / f64::from(limit))
    }

    /// Refuses to fork a stateful instance whose init made something that copies must not share.
    pub fn check_forkable(&self) -> Result<(), Rejected> {
        let keeps_state = matches!(self.isolation(), Isolation::None | Isolation::Caller);
        let repeated = self.init().filter(|it| it.shared.repeats_init());
        match repeated.and_then(|it| it.cause) {
            Some(cause) if keeps_state => Err(Rejected::because(format!(
                "its init cannot be copied, because {cause}; deploy it with --snap-start if the \
                 copies may share that"
            ))),
            _ => Ok(()),
        }
    }

    /// An init that used the network gets a default maximum age, as fetched data goes stale.
    pub fn max_age_seconds(&self, has_used_network: bool) -> Option<u32> {
        let default = has_used_network.then_some(DEFAULT_MAX_AGE_SECONDS);
        self.workload.settings().max_age_seconds.or(default)
    }

    /// The snapshot, if it is in memory.
    pub fn snapshot(&self) -> Option<Arc<FunctionSnapshot>> {
        match self.source.lock().as_ref()? {
            Source::Snapshot(snapshot) => Some(snapshot.clone()),
            Source::Code { .. } => None,
        }
    }

    /// The size of the snapshot's diff, and the bytes used to hold the snapshot.
    pub fn snapshot_bytes(&self) -> (u64, u64) {
        match (self.snapshot(), self.stored_snapshot()) {
            (Some(held), _) => (held.diff_bytes(), held.stored_bytes()),
            (None, Some(stored)) => (stored.diff_bytes, stored.patch_bytes),
            (None, None) => (0, 0),
        }
    }

    /// The findings of the latest init on this host, or else of the init at deploy.
    pub fn init(&self) -> Option<InitInfo> {
        let (held, stored) = (self.snapshot(), self.stored_snapshot());
        let loaded = held.as_ref().map(|it| &it.loaded);
        let loaded = loaded.or(stored.as_ref().map(|it| &it.loaded));
        match (loaded.or(self.first_load.get()), &self.workload) {
            (Some(loaded), _) => InitInfo::of(loaded),
            (None, Workload::Function(function)) => function.version.init.clone(),
            (None, Workload::Workflow(_)) => None,
        }
    }

    /// The isolation that instances get, given whether init showed that they can be rewound.
    pub fn isolation(&self) -> Isolation {
        let can_rewind = self.init().is_none_or(|it| it.can_rewind);
        self.workload.settings().isolation.granted(can_rewind)
    }

    fn stored_snapshot(&self) -> Option<Arc<SnapshotRecord>> {
        self.stored.lock().clone()
    }

    fn set_stored(&self, record: Option<SnapshotRecord>) {
        let mut stored = self.stored.lock();
        (self.footprint).set_snapshot_bytes(record.as_ref().map_or(0, |it| it.patch_bytes));
        *stored = record.map(Arc::new);
    }

    /// The memory to reserve for starting an instance.
    pub fn starting_bytes(&self) -> u64 {
        let loading = self.snapshot().map_or(0, |it| it.loading_bytes(0));
        self.footprint.usual_bytes() + loading
    }

    pub fn watcher(&self) -> &Arc<Watcher> {
        &self.factory.launcher.watcher
    }

    /// The size of the unpacked code, if instances run init themselves and the code is at hand.
    pub fn staged_bytes(&self) -> Option<u64> {
        match self.source.lock().as_ref()? {
            Source::Code { program, .. } => Some(program.code_bytes),
            Source::Snapshot(_) => None,
        }
    }

    /// Returns the source of new instances, and the kind of slow start if the caller had to wait.
    /// Only the caller that makes the source grows its `reservation`.
    pub async fn source(&self, reservation: &Arc<Reservation>) -> Result<(Source, Option<Start>)> {
        if let Some(source) = self.sound_source() {
            return Ok((source, None));
        }
        let (mut turn, mut own_adoptions) = (None, 0);
        tokio::select! {
            biased;
            adoptions = self.recovering.lock() => turn = Some(adoptions),
            () = must_not_wait(reservation) => {}
        }
        if self.sound_source().is_none() {
            reservation.grow_to(self.footprint.empty_bytes).await?;
        }
        if let Some(source) = self.sound_source() {
            return Ok((source, Some(Start::Load)));
        }
        let adoptions = turn.as_deref_mut().unwrap_or(&mut own_adoptions);
        let (source, start) = self.recover_source(reservation, adoptions).await?;
        *self.source.lock() = Some(source.clone());
        Ok((source, Some(start)))
    }

    /// The source, if any. A damaged snapshot is forgotten, along with its stored record.
    fn sound_source(&self) -> Option<Source> {
        let mut source = self.source.lock();
        if matches!(&*source, Some(Source::Snapshot(snapshot)) if snapshot.is_damaged()) {
            *source = None;
            self.set_stored(None);
        }
        source.clone()
    }

    /// Drops the unpacked code from memory, or the snapshot if the store has it.
    pub async fn unload(&self) {
        let is_stored = self.stored.lock().is_some();
        let can_unload = |source: &mut Source| is_stored || matches!(source, Source::Code { .. });
        let unloaded = self.source.lock().take_if(can_unload);
        let _ = tokio::task::spawn_blocking(|| drop(unloaded)).await;
    }
}

/// Ends once a request should make the source itself: the request that is making it may be paused
/// until this one has ended.
async fn must_not_wait(reservation: &Reservation) {
    while !reservation.is_first_to_grow() || reservation.budget().accounts().paused_requests == 0 {
        tokio::time::sleep(RETRY_PERIOD).await;
    }
}

/// The warnings from an init, for the function's author.
pub fn warnings(loaded: &Loaded) -> Vec<String> {
    const MAX_WARNINGS: usize = 32;
    let refusal = match &loaded.checkpoint {
        Checkpoint::Refused(why) => Some(format!(
            "with SnapStart it cannot be rewound, so it runs with `vm` isolation: {}",
            brief(why)
        )),
        Checkpoint::Taken | Checkpoint::NotRequested => None,
    };
    let others = loaded.warnings.iter().take(MAX_WARNINGS);
    refusal
        .into_iter()
        .chain(others.map(|warning| brief(warning)))
        .collect()
}
