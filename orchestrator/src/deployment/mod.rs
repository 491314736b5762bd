//! One revision of a function or a workflow, and where its new instances come from.

mod draft;
mod storing;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use fcfaas_protocol::{Checkpoint, Loaded};
use fcfaas_store::Lease;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::catalog::InitInfo;
use crate::config::StartFrom;
use crate::function::Isolation;
use crate::health::Health;
use crate::launcher::{Booted, Program, Spec, Timings, new_instance_id};
use crate::logs::FunctionLog;
use crate::meters::Meters;
use crate::refusal::Rejected;
use crate::snapshot::{FunctionSnapshot, SnapshotRecord, Workshop};
use crate::start::Start;
use crate::text::brief;
use crate::uplink::Outlet;
use crate::workload::Workload;
pub use draft::Draft;
use fcfaas_memory::budget::Charge;

/// From this part of its maximum age on, a busy function runs init again in the background.
pub const EARLY_RENEWAL: f64 = 0.8;
/// That of an init which used the network. An environment on Lambda lasts a few hours too.
const DEFAULT_MAX_AGE_SECONDS: u32 = 3 * 3600;
/// One that proves damaged twice is so in the bucket too, and must be built.
const MAX_ADOPTIONS: Adoptions = 2;

/// How often a snapshot has been taken from the bucket.
type Adoptions = u8;

pub struct Deployment {
    pub workload: Workload,
    pub log: FunctionLog,
    pub outlet: Outlet,
    pub health: Arc<Mutex<Health>>,
    pub meters: Arc<Mutex<Meters>>,
    pub workshop: Arc<Workshop>,
    /// The snapshot in the store.
    stored: Mutex<Option<Arc<SnapshotRecord>>>,
    /// Made at deploy, and again for the first request after a restart or an unload.
    source: Mutex<Option<Source>>,
    /// Without a snapshot: what the first init showed.
    first_load: OnceLock<Loaded>,
    /// Held by whoever is making the source.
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

impl Deployment {
    pub fn new(workshop: Arc<Workshop>, workload: Workload, log: FunctionLog) -> Self {
        Self {
            outlet: workshop.launcher.uplink.outlet_of(&workload, log.clone()),
            _code: workload.lease(&workshop.store),
            health: Arc::default(),
            meters: Arc::default(),
            stored: Mutex::default(),
            source: Mutex::default(),
            first_load: OnceLock::new(),
            recovering: Default::default(),
            workload,
            log,
            workshop,
        }
    }

    /// Takes up a recorded version, reading nothing large.
    pub fn reopen(workshop: Arc<Workshop>, workload: Workload, log: FunctionLog) -> Self {
        let stored = workshop
            .store
            .get::<SnapshotRecord>(&workload.key())
            .ok()
            .flatten();
        let stored = stored.filter(|it| it.revision == workload.revision());
        Self {
            stored: Mutex::new(stored.map(Arc::new)),
            ..Self::new(workshop, workload, log)
        }
    }

    /// Runs init, and makes the outcome the source.
    pub async fn prove(&self, charge: &Charge) -> Result<(Loaded, Timings)> {
        let program = draft::stage(&self.workshop, &self.workload, charge).await?;
        self.prove_staged(program, charge).await
    }

    async fn prove_staged(&self, program: Program, charge: &Charge) -> Result<(Loaded, Timings)> {
        let (workshop, name, outlet) = (&self.workshop, self.workload.name(), &self.outlet);
        let (source, loaded, timings) = if workshop.launcher.clones_functions() {
            let (snapshot, timings) =
                FunctionSnapshot::build(workshop, name, program, outlet, charge).await?;
            let loaded = snapshot.loaded.clone();
            (Source::Snapshot(snapshot), loaded, timings)
        } else {
            let trial = self.initialise(&new_instance_id(), &program).await?;
            trial.guest.end().await;
            (Source::code(program), trial.loaded, trial.timings)
        };
        *self.source.lock() = Some(source);
        Ok((loaded, timings))
    }

    /// Starts an instance that runs init itself.
    pub async fn initialise(&self, id: &str, program: &Program) -> Result<Booted> {
        let (workshop, outlet) = (&self.workshop, &self.outlet);
        let mut program = program.clone();
        if let (Spec::Function(spec), Some(first)) = (&mut program.spec, self.first_load.get()) {
            spec.sharing.clone_from(&first.sharing);
        }
        let booted = match workshop.launcher.start_from {
            StartFrom::Nothing => workshop.launcher.boot(id, &program, outlet).await?,
            _ => workshop.initialise_on_base(id, &program, outlet).await?.1,
        };
        self.first_load.get_or_init(|| booted.loaded.clone());
        Ok(booted)
    }

    /// The same version, with init run again.
    pub async fn renewed(&self, charge: &Charge) -> Result<Self> {
        let renewed = Self {
            health: self.health.clone(),
            meters: self.meters.clone(),
            ..Self::new(
                self.workshop.clone(),
                self.workload.clone(),
                self.log.clone(),
            )
        };
        renewed.source(charge).await?;
        Ok(renewed)
    }

    /// How much of its maximum age it has used up: 0 if it has none, or has not started.
    pub fn staleness(&self) -> f64 {
        match &*self.source.lock() {
            Some(Source::Snapshot(it)) => self.snapshot_staleness(it.initialised, &it.loaded),
            Some(Source::Code { staged, .. }) => self.age_used(*staged, self.first_load.get()),
            None => 0.0,
        }
    }

    /// One that holds keys which have since been replaced is as good as expired.
    fn snapshot_staleness(&self, initialised: Timestamp, loaded: &Loaded) -> f64 {
        match loaded.held_key_ids.iter().all(|id| self.outlet.has_key(id)) {
            true => self.age_used(initialised, Some(loaded)),
            false => 1.0,
        }
    }

    fn age_used(&self, initialised: Timestamp, loaded: Option<&Loaded>) -> f64 {
        let age = Timestamp::now().duration_since(initialised).as_secs_f64();
        let limit = self.max_age_seconds(loaded.is_some_and(|it| it.used_network));
        limit.map_or(0.0, |limit| age / f64::from(limit))
    }

    /// A fork of an instance that keeps its state would copy what its clones must not share.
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

    /// What an init fetched is renewed, whether or not its owner asks.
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

    /// The size of the snapshot's diff, and what is held for it.
    pub fn snapshot_bytes(&self) -> (u64, u64) {
        match (self.snapshot(), self.stored_snapshot()) {
            (Some(held), _) => (held.diff_bytes(), held.stored_bytes()),
            (None, Some(stored)) => (stored.diff_bytes, stored.patch_bytes),
            (None, None) => (0, 0),
        }
    }

    /// What its latest init showed or, if none has run here, what its deploy's did.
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

    /// What its instances get, as far as init has shown.
    pub fn isolation(&self) -> Isolation {
        let can_rewind = self.init().is_none_or(|it| it.can_rewind);
        self.workload.settings().isolation.granted(can_rewind)
    }

    fn stored_snapshot(&self) -> Option<Arc<SnapshotRecord>> {
        self.stored.lock().clone()
    }

    /// What must be reserved for an instance while it runs.
    pub fn running_bytes(&self) -> u64 {
        let backend = &self.workshop.launcher.backend;
        backend.running_bytes(self.workload.shape())
    }

    /// Where instances come from, and what the caller had to wait for, if anything.
    /// Only the caller that makes the source has its `charge` grown, so those that wait
    /// for it need hold nothing.
    pub async fn source(&self, charge: &Charge) -> Result<(Source, Option<Start>)> {
        if let Some(source) = self.sound_source() {
            return Ok((source, None));
        }
        let mut adoptions = self.recovering.lock().await;
        if let Some(source) = self.sound_source() {
            return Ok((source, Some(Start::Load)));
        }
        charge.grow_belatedly_to(self.running_bytes()).await?;
        let (source, start) = self.recover_source(charge, &mut adoptions).await?;
        *self.source.lock() = Some(source.clone());
        Ok((source, Some(start)))
    }

    /// Forgets a damaged snapshot, here and in the store.
    fn sound_source(&self) -> Option<Source> {
        let mut source = self.source.lock();
        if matches!(&*source, Some(Source::Snapshot(snapshot)) if snapshot.is_damaged()) {
            (*source, *self.stored.lock()) = (None, None);
        }
        source.clone()
    }

    /// Keeps the snapshot in the store alone, if it is there.
    pub async fn unload(&self) {
        let is_stored = self.stored.lock().is_some();
        let is_snapshot = |source: &mut Source| matches!(source, Source::Snapshot(_));
        let unloaded = self
            .source
            .lock()
            .take_if(|source| is_stored && is_snapshot(source));
        let _ = tokio::task::spawn_blocking(|| drop(unloaded)).await;
    }
}

/// What a function's author should know.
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
