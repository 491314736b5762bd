//! One deploy of one function, and where its new instances come from.

use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_protocol::{Checkpoint, Loaded};
use fcfaas_snapshots::{Digest, Lease, Record, Table};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::backend::Blueprint;
use crate::background::blocking;
use crate::budget::Charge;
use crate::function::{Function, Isolation, Settings};
use crate::health::Health;
use crate::launcher::{Timings, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::snapshot::{FunctionSnapshot, SnapshotRecord, Workshop};
use crate::start::Start;

/// What a user deployed, kept under the function's name. All else is rebuilt from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FunctionRecord {
    /// Tells this deploy from every other.
    pub revision: String,
    pub deployed: Timestamp,
    /// The zip.
    pub code: Digest,
    pub settings: Settings,
}

impl Record for FunctionRecord {
    const TABLE: Table = Table::Functions;

    fn blobs(&self) -> Vec<Digest> {
        vec![self.code]
    }
}

pub struct Deployment {
    pub function: Function,
    pub record: FunctionRecord,
    pub log: FunctionLog,
    pub health: Arc<Mutex<Health>>,
    pub workshop: Arc<Workshop>,
    /// The snapshot in the store.
    stored: Mutex<Option<Arc<SnapshotRecord>>>,
    /// Made at deploy, and again for the first request after a restart or an unload.
    source: Mutex<Option<Source>>,
    /// Held by whoever is making the source.
    recovering: tokio::sync::Mutex<()>,
    _code: Lease,
}

#[derive(Clone)]
pub enum Source {
    Snapshot(Arc<FunctionSnapshot>),
    /// Without VMs, each instance runs init itself.
    Code {
        blueprint: Blueprint,
        staged: Timestamp,
    },
}

impl Deployment {
    /// Stores the code and proves that it initialises. It is not yet recorded.
    pub async fn create(
        workshop: Arc<Workshop>,
        name: String,
        settings: Settings,
        zip: Vec<u8>,
        log: FunctionLog,
    ) -> Result<(Self, Loaded, Timings)> {
        let running_bytes = workshop.launcher.backend.running_bytes(settings.shape());
        let charge = workshop.ledger.reserve(running_bytes).await?;
        let stager = workshop.clone();
        let (function, blueprint, code) = blocking(move || {
            let (function, blueprint) = stager.launcher.stage(&name, settings, &zip, &log_step)?;
            Ok((function, blueprint, stager.store.put_blob(&zip)?))
        })
        .await?;
        let (source, loaded, timings) = if workshop.launcher.backend.kind().is_vm() {
            let (snapshot, timings) =
                FunctionSnapshot::build(&workshop, &function, blueprint, &log, &charge).await?;
            let loaded = snapshot.loaded.clone();
            (Source::Snapshot(snapshot), loaded, timings)
        } else {
            let id = new_instance_id();
            let trial = workshop
                .launcher
                .boot(&id, &function, &blueprint, &log)
                .await?;
            trial.guest.end().await;
            (
                Source::Code {
                    blueprint,
                    staged: Timestamp::now(),
                },
                trial.loaded,
                trial.timings,
            )
        };
        let deployment = Self {
            record: FunctionRecord {
                revision: uuid::Uuid::new_v4().to_string(),
                deployed: Timestamp::now(),
                code: code.digest(),
                settings: function.settings.clone(),
            },
            health: Arc::default(),
            stored: Mutex::default(),
            source: Mutex::new(Some(source)),
            recovering: Default::default(),
            _code: code,
            function,
            log,
            workshop,
        };
        Ok((deployment, loaded, timings))
    }

    /// Takes up a recorded function, reading nothing large. It blocks.
    pub fn reopen(workshop: Arc<Workshop>, name: &str) -> Result<Self> {
        let record: FunctionRecord = workshop.store.get(name)?.context("its record is gone")?;
        let settings = record.settings.clone();
        let stored = workshop.store.get::<SnapshotRecord>(name).ok().flatten();
        Ok(Self {
            function: Function {
                name: name.to_owned(),
                runtime: settings.runtime.context("its record has no runtime")?,
                handler: settings
                    .handler
                    .clone()
                    .context("its record has no handler")?,
                settings,
            },
            stored: Mutex::new(
                stored
                    .filter(|it| it.revision == record.revision)
                    .map(Arc::new),
            ),
            source: Mutex::default(),
            recovering: Default::default(),
            log: FunctionLog::default(),
            health: Arc::default(),
            _code: workshop.store.lease(record.code),
            record,
            workshop,
        })
    }

    /// The same deploy, with init run again.
    pub async fn renewed(&self, charge: &Charge) -> Result<Self> {
        let renewed = Self {
            function: self.function.clone(),
            record: self.record.clone(),
            log: self.log.clone(),
            health: self.health.clone(),
            workshop: self.workshop.clone(),
            stored: Mutex::default(),
            source: Mutex::default(),
            recovering: Default::default(),
            _code: self.workshop.store.lease(self.record.code),
        };
        renewed.source(charge).await?;
        Ok(renewed)
    }

    /// How much of its maximum age it has used up: 0 if it has none, or has not started.
    pub fn staleness(&self) -> f64 {
        match &*self.source.lock() {
            Some(Source::Snapshot(snapshot)) => self.staleness_since(snapshot.initialised),
            Some(Source::Code { staged, .. }) => self.staleness_since(*staged),
            None => 0.0,
        }
    }

    fn staleness_since(&self, initialised: Timestamp) -> f64 {
        let age = Timestamp::now().duration_since(initialised).as_secs_f64();
        self.function
            .settings
            .max_age_seconds
            .map_or(0.0, |limit| age / f64::from(limit))
    }

    /// The snapshot, if it is in memory.
    pub fn snapshot(&self) -> Option<Arc<FunctionSnapshot>> {
        match self.source.lock().as_ref()? {
            Source::Snapshot(snapshot) => Some(snapshot.clone()),
            Source::Code { .. } => None,
        }
    }

    pub fn stored_snapshot(&self) -> Option<Arc<SnapshotRecord>> {
        self.stored.lock().clone()
    }

    /// What must be reserved for an instance while it runs.
    pub fn running_bytes(&self) -> u64 {
        let backend = &self.workshop.launcher.backend;
        backend.running_bytes(self.function.settings.shape())
    }

    /// The isolation that instances get, which is `vm` where rewind cannot work.
    pub fn isolation(&self, loaded: Option<&Loaded>) -> Isolation {
        let asked = self.function.settings.isolation;
        let refused = loaded.is_some_and(|loaded| loaded.checkpoint != Checkpoint::Taken);
        if refused && asked.rewinds() {
            Isolation::Vm
        } else {
            asked
        }
    }

    /// Where instances come from, and what the caller had to wait for, if anything.
    /// Only the caller that makes the source has its `charge` grown, so those that wait
    /// for it need hold nothing.
    pub async fn source(&self, charge: &Charge) -> Result<(Source, Option<Start>)> {
        if let Some(source) = self.sound_source() {
            return Ok((source, None));
        }
        let _turn = self.recovering.lock().await;
        if let Some(source) = self.sound_source() {
            return Ok((source, Some(Start::Load)));
        }
        charge.grow_belatedly_to(self.running_bytes()).await?;
        let (source, start) = self.recover_source(charge).await?;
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

    /// Writes the snapshot to the store, if this is still the recorded deploy.
    /// A failure costs only a rebuild.
    pub async fn persist(&self, snapshot: Arc<FunctionSnapshot>) {
        let (workshop, name) = (self.workshop.clone(), self.function.name.clone());
        let revision = self.record.revision.clone();
        let persist = move || {
            let deployed = || workshop.store.get::<FunctionRecord>(&name);
            if deployed()?.is_none_or(|current| current.revision != revision) {
                return Ok(None);
            }
            let record = snapshot.persist(&name, &revision)?;
            if deployed()?.is_none() {
                // The function was deleted meanwhile.
                workshop.store.remove(Table::Snapshots, &name)?;
            }
            Ok(Some(record))
        };
        match blocking(persist).await {
            Ok(record) => *self.stored.lock() = record.map(Arc::new),
            Err(error) => {
                let function = &self.function.name;
                tracing::warn!(function, "cannot store the snapshot: {error:#}");
            }
        }
    }

    async fn recover_source(&self, charge: &Charge) -> Result<(Source, Start)> {
        let (function, workshop) = (&self.function, &self.workshop);
        let is_vm = workshop.launcher.backend.kind().is_vm();
        let stored = self.stored_snapshot();
        if let Some(stored) =
            stored.filter(|it| is_vm && self.staleness_since(it.initialised) < 1.0)
        {
            match FunctionSnapshot::read(workshop, function, stored).await {
                Ok(snapshot) => return Ok((Source::Snapshot(snapshot), Start::Load)),
                Err(error) => {
                    let function = &function.name;
                    tracing::warn!(function, "rebuilding the snapshot: {error:#}");
                }
            }
        }
        let (stager, Function { name, settings, .. }) = (workshop.clone(), function.clone());
        let code = self.record.code;
        let (_, blueprint) = blocking(move || {
            let zip = stager
                .store
                .blob(code)
                .context("the code is lost; deploy it again")?;
            stager.launcher.stage(&name, settings, &zip, &log_step)
        })
        .await?;
        if !is_vm {
            let staged = Timestamp::now();
            return Ok((Source::Code { blueprint, staged }, Start::Boot));
        }
        let (snapshot, _) =
            FunctionSnapshot::build(workshop, function, blueprint, &self.log, charge).await?;
        self.persist(snapshot.clone()).await;
        Ok((Source::Snapshot(snapshot), Start::Boot))
    }
}
