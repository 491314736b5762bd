//! One deploy of one function, and where its new instances come from.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use fcfaas_protocol::{Checkpoint, Loaded};
use fcfaas_snapshots::{Digest, Lease, Record, Table};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::backend::Blueprint;
use crate::blocking;
use crate::function::{Function, Isolation, Settings};
use crate::guest::Guest;
use crate::health::Health;
use crate::launcher::{Timings, log_step, new_instance_id};
use crate::logs::FunctionLog;
use crate::snapshot::{FunctionSnapshot, SnapshotRecord, Workshop};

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

/// What a request paid for its instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StartKind {
    Warm,
    Clone,
    Wake,
    Boot,
}

impl fmt::Display for StartKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub struct Deployment {
    pub function: Function,
    pub record: FunctionRecord,
    pub log: FunctionLog,
    pub health: Arc<Mutex<Health>>,
    pub workshop: Arc<Workshop>,
    /// The stored snapshot that a restarted daemon found.
    stored: Option<SnapshotRecord>,
    /// Made at deploy, or at the first request after a restart.
    source: OnceCell<Source>,
    _code: Lease,
}

enum Source {
    Snapshot {
        snapshot: Arc<FunctionSnapshot>,
        rebuilt: bool,
    },
    /// Without VMs, each instance runs init itself.
    Code {
        blueprint: Blueprint,
        staged: Timestamp,
    },
}

/// A new instance.
pub struct Fresh {
    pub guest: Guest,
    pub loaded: Loaded,
    pub start: StartKind,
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
        let stager = workshop.clone();
        let (function, blueprint, code) = blocking(move || {
            let (function, blueprint) = stager.launcher.stage(&name, settings, &zip, &log_step)?;
            Ok((function, blueprint, stager.store.put_blob(&zip)?))
        })
        .await?;
        let (source, loaded, timings) = if workshop.launcher.backend.kind().is_vm() {
            let (snapshot, timings) =
                FunctionSnapshot::build(&workshop, &function, blueprint, &log).await?;
            let loaded = snapshot.loaded.clone();
            (
                Source::Snapshot {
                    snapshot,
                    rebuilt: false,
                },
                loaded,
                timings,
            )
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
            stored: None,
            source: OnceCell::new_with(Some(source)),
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
            stored: stored.filter(|stored| stored.revision == record.revision),
            source: OnceCell::new(),
            log: FunctionLog::default(),
            health: Arc::default(),
            _code: workshop.store.lease(record.code),
            record,
            workshop,
        })
    }

    /// The same deploy, with init run again.
    pub async fn renewed(&self) -> Result<Self> {
        let renewed = Self {
            function: self.function.clone(),
            record: self.record.clone(),
            log: self.log.clone(),
            health: self.health.clone(),
            workshop: self.workshop.clone(),
            stored: None,
            source: OnceCell::new(),
            _code: self.workshop.store.lease(self.record.code),
        };
        renewed
            .source
            .get_or_try_init(|| renewed.recover_source())
            .await?;
        Ok(renewed)
    }

    /// How much of its maximum age it has used up: 0 if it has none, or has not started.
    pub fn staleness(&self) -> f64 {
        match self.source.get() {
            Some(Source::Snapshot { snapshot, .. }) => self.staleness_since(snapshot.initialised),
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
    pub fn snapshot(&self) -> Option<&Arc<FunctionSnapshot>> {
        match self.source.get()? {
            Source::Snapshot { snapshot, .. } => Some(snapshot),
            Source::Code { .. } => None,
        }
    }

    /// The snapshot that the store had when the daemon started.
    pub fn stored_snapshot(&self) -> Option<&SnapshotRecord> {
        self.stored.as_ref()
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

    /// Starts an instance named `id`.
    pub async fn start(&self, id: &str) -> Result<Fresh> {
        let waited = !self.source.initialized();
        match self
            .source
            .get_or_try_init(|| self.recover_source())
            .await?
        {
            Source::Snapshot { snapshot, rebuilt } => {
                let (guest, woken) = snapshot.start(id, &self.log).await?;
                let start = match (waited && *rebuilt, woken) {
                    (true, _) => StartKind::Boot,
                    (false, true) => StartKind::Wake,
                    (false, false) => StartKind::Clone,
                };
                Ok(Fresh {
                    guest,
                    loaded: snapshot.loaded.clone(),
                    start,
                })
            }
            Source::Code { blueprint, .. } => {
                let launcher = &self.workshop.launcher;
                let booted = launcher
                    .boot(id, &self.function, blueprint, &self.log)
                    .await?;
                Ok(Fresh {
                    guest: booted.guest,
                    loaded: booted.loaded,
                    start: StartKind::Boot,
                })
            }
        }
    }

    /// Writes the snapshot to the store, if this is still the recorded deploy.
    /// A failure costs only a rebuild.
    pub async fn persist(&self, snapshot: Arc<FunctionSnapshot>) {
        let (workshop, name) = (self.workshop.clone(), self.function.name.clone());
        let revision = self.record.revision.clone();
        let persist = move || {
            let current = workshop.store.get::<FunctionRecord>(&name)?;
            if current.is_some_and(|current| current.revision == revision) {
                snapshot.persist(&name, &revision)?;
            }
            Ok(())
        };
        if let Err(error) = blocking(persist).await {
            tracing::warn!(
                function = self.function.name,
                "cannot store the snapshot: {error:#}"
            );
        }
    }

    async fn recover_source(&self) -> Result<Source> {
        let (function, workshop) = (&self.function, &self.workshop);
        let is_vm = workshop.launcher.backend.kind().is_vm();
        let is_usable =
            |stored: &SnapshotRecord| is_vm && self.staleness_since(stored.initialised) < 1.0;
        if let Some(stored) = self.stored.clone().filter(is_usable) {
            match FunctionSnapshot::load(workshop, function, stored).await {
                Ok(snapshot) => {
                    return Ok(Source::Snapshot {
                        snapshot,
                        rebuilt: false,
                    });
                }
                Err(error) => {
                    tracing::warn!(
                        function = function.name,
                        "rebuilding the snapshot: {error:#}"
                    );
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
            return Ok(Source::Code {
                blueprint,
                staged: Timestamp::now(),
            });
        }
        let (snapshot, _) =
            FunctionSnapshot::build(workshop, function, blueprint, &self.log).await?;
        self.persist(snapshot.clone()).await;
        Ok(Source::Snapshot {
            snapshot,
            rebuilt: true,
        })
    }
}
