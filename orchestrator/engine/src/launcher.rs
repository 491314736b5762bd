//! Prepares a guest's root and code images, and boots guests without a snapshot.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::{Settings, Shape, VersionId};
use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_package::{Earlier, Package};
use fcfaas_protocol::workflow::MAX_SANDBOXES;
use fcfaas_protocol::{FunctionSpec, Loaded, RuntimeName};
use fcfaas_rootfs::{Progress, Root};
use fcfaas_vmm::backend::{Backend, GuestSpec, code_drive};
use fcfaas_vmm::host::{Host, Staged};
use fcfaas_vmm::phases::{self, Phase};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::guest::Guest;
use crate::images::Images;
use crate::logs::FunctionLog;
use crate::network::{HostNetwork, WorkloadNetwork};
use crate::program::{Program, Spec};
use crate::watcher::Watcher;
use crate::workflow::Workflow;

/// Slower ways to work, for the benchmarks to compare with.
#[derive(Debug, Clone, Copy)]
pub struct Baselines {
    pub start_from: StartFrom,
    /// A function that has this variable is rewound by Groundhog's method.
    pub groundhog_variable: &'static str,
}

/// The snapshot that a new instance is a clone of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum StartFrom {
    Function,
    /// A booted guest, so each instance runs init.
    Base,
    /// No snapshot, so each instance boots and runs init.
    Nothing,
}

pub struct Launcher {
    pub backend: Arc<dyn Backend>,
    pub host: Arc<Host>,
    pub network: HostNetwork,
    pub watcher: Arc<Watcher>,
    pub start_from: StartFrom,
    groundhog_variable: Option<&'static str>,
    images: Box<dyn Images>,
    roots: Mutex<HashMap<RuntimeName, Arc<Root>>>,
}

/// A function's code and layers, as they were uploaded.
pub struct Archives {
    pub code: Vec<u8>,
    pub layers: Vec<Vec<u8>>,
    /// The function's runtime and handler before this upload.
    pub earlier: Option<Earlier>,
}

impl Archives {
    pub fn with<T>(
        &self,
        settings: &Settings,
        look: impl FnOnce(&Package) -> Result<T, fcfaas_package::Error>,
    ) -> Result<T> {
        let layers: Vec<_> = self.layers.iter().map(Vec::as_slice).collect();
        let package = Package {
            code: &self.code,
            layers: &layers,
            runtime: settings.runtime,
            handler: settings.handler.as_deref(),
            earlier: self.earlier.as_ref(),
            image_config: &settings.image_config,
        };
        Ok(look(&package)?)
    }
}

/// A package that has been unpacked, and has passed the checks that need no guest.
pub struct Unpacked {
    pub spec: FunctionSpec,
    pub warnings: Vec<String>,
    shape: Shape,
    tree: Staged,
}

/// A guest that has just booted and loaded its function.
pub struct Booted {
    pub guest: Guest,
    pub loaded: Loaded,
    pub timings: Timings,
}

#[derive(Debug, Clone, Copy)]
pub struct Timings {
    /// From launching the guest to its agent's first answer.
    pub boot: Duration,
    /// The time for init, the warm-up and the checkpoint.
    pub init: Duration,
}

impl Launcher {
    pub fn new(
        backend: Arc<dyn Backend>,
        host: Arc<Host>,
        network: HostNetwork,
        images: Box<dyn Images>,
        baselines: Option<Baselines>,
    ) -> Self {
        Self {
            start_from: match backend.kind().is_vm() {
                true => baselines.map_or(StartFrom::Function, |it| it.start_from),
                false => StartFrom::Nothing,
            },
            groundhog_variable: baselines.map(|it| it.groundhog_variable),
            watcher: Arc::default(),
            roots: Mutex::default(),
            backend,
            host,
            network,
            images,
        }
    }

    /// Whether functions have snapshots, which pools and deduplication need.
    pub fn clones_functions(&self) -> bool {
        self.start_from == StartFrom::Function
    }

    /// The root image for `runtime`, built if it is missing. It blocks.
    pub fn root(&self, runtime: RuntimeName, progress: &dyn Progress) -> Result<Arc<Root>> {
        if let Some(root) = self.roots.lock().get(&runtime) {
            return Ok(root.clone());
        }
        let root = Arc::new(self.images.root(runtime, progress)?);
        self.backend.prepare(&root)?;
        self.roots.lock().insert(runtime, root.clone());
        Ok(root)
    }

    /// The root image for each of `runtimes`. It blocks.
    pub fn roots(
        &self,
        runtimes: &[RuntimeName],
        progress: &dyn Progress,
    ) -> Result<Vec<Arc<Root>>> {
        runtimes.iter().map(|&it| self.root(it, progress)).collect()
    }

    /// The best version that `runtime` may stand for, and that this host can build.
    pub fn supplied_version(&self, runtime: RuntimeName) -> RuntimeName {
        let candidates = runtime.candidates();
        let supplied = (candidates.iter()).find(|&&it| self.images.check_supply(it).is_ok());
        *supplied.or(candidates.first()).unwrap_or(&runtime)
    }

    /// Opens a package, and refuses one that this host cannot run. It blocks.
    pub fn unpack(
        &self,
        name: &str,
        id: VersionId,
        settings: &Settings,
        archives: &Archives,
    ) -> Result<Unpacked> {
        settings.validate()?;
        let tree = self.host.scratch.stage("code");
        let mut opened = archives.with(settings, |package| package.open(&tree))?;
        let asked = opened.runtime;
        opened.runtime = self.supplied_version(asked);
        if opened.runtime.version() != asked.version() {
            opened.warnings.push(format!(
                "it runs on {}, which is past its end of life, as this host cannot build {}; \
                 `fcfaas doctor` says what it lacks",
                opened.runtime,
                asked.lambda_name()
            ));
        }
        self.images
            .check_supply(opened.runtime)
            .map_err(|error| Error::host(error).with_kind(ErrorKind::Rejected))?;
        let warnings = std::mem::take(&mut opened.warnings);
        let mut spec = settings.spec(name, id, opened)?;
        spec.is_groundhog_baseline =
            (self.groundhog_variable).is_some_and(|it| spec.env.contains_key(it));
        Ok(Unpacked {
            warnings,
            spec,
            shape: settings.shape(),
            tree,
        })
    }

    /// Readies a package for this backend, and builds its root image if need be. It blocks.
    pub fn stage(&self, unpacked: Unpacked, progress: &dyn Progress) -> Result<Program> {
        let guest_spec = GuestSpec {
            roots: vec![self.root(unpacked.spec.runtime, progress)?],
            code: self.as_code(unpacked.tree)?,
            users: 1,
            reservation: None,
            shape: unpacked.shape,
        };
        let spec = Spec::Function(Box::new(unpacked.spec));
        Ok(Program {
            spec,
            guest_spec,
            code_bytes: 0,
        })
    }

    /// Like [`Self::stage`], for a workflow and the package of each member. It blocks.
    pub fn stage_workflow(
        &self,
        workflow: &Workflow,
        packages: Vec<Unpacked>,
        progress: &dyn Progress,
    ) -> Result<Program> {
        let tree = self.host.scratch.stage("code");
        fs::create_dir(&tree)?;
        let mut specs = Vec::new();
        for (index, package) in packages.into_iter().enumerate() {
            fs::rename(&package.tree, tree.join(index.to_string()))?;
            specs.push(package.spec);
        }
        let guest_spec = GuestSpec {
            roots: self.roots(&workflow.runtimes(), progress)?,
            code: self.as_code(tree)?,
            users: MAX_SANDBOXES,
            reservation: None,
            shape: workflow.settings.shape(),
        };
        let spec = workflow.spec(specs, self.clones_functions());
        Ok(Program {
            spec,
            guest_spec,
            code_bytes: 0,
        })
    }

    /// The code as the backend needs it: a disk image for a VM, or else the folder itself.
    fn as_code(&self, tree: Staged) -> Result<Arc<Staged>> {
        Ok(Arc::new(match self.backend.kind().is_vm() {
            true => code_drive::written_by(&self.host.scratch, |image| {
                Ok(self.images.write_code_image(&tree, image)?)
            })?,
            false => tree,
        }))
    }

    /// Describes a guest with no function, such as a base. It blocks.
    pub fn empty_guest(&self, shape: Shape, roots: Vec<Arc<Root>>) -> Result<GuestSpec> {
        Ok(GuestSpec {
            code: Arc::new(code_drive::holding(&self.host.scratch, &[])?),
            users: 0,
            reservation: None,
            shape,
            roots,
        })
    }

    /// Boots a guest with no function in it, and tells how long that took.
    pub async fn boot_empty(
        &self,
        id: &str,
        guest_spec: &GuestSpec,
        log: &FunctionLog,
    ) -> Result<(Guest, Duration)> {
        let start = Instant::now();
        let mut guest = Guest::greet(self.backend.boot(id, guest_spec).await?, log.writer(id))?;
        guest.welcome().await?;
        phases::ended(Phase::Boot);
        Ok((guest, start.elapsed()))
    }

    /// Boots a guest and loads `program`, with no snapshot on the way.
    pub async fn boot(
        &self,
        id: &str,
        program: &Program,
        network: &WorkloadNetwork,
    ) -> Result<Booted> {
        let (guest, boot) = self
            .boot_empty(id, &program.guest_spec, &network.log)
            .await?;
        self.initialise(guest, boot, id, program, network).await
    }

    /// Loads `program` into an empty guest.
    pub async fn initialise(
        &self,
        mut guest: Guest,
        boot: Duration,
        id: &str,
        program: &Program,
        network: &WorkloadNetwork,
    ) -> Result<Booted> {
        // A command that runs one guest without a daemon has no budget.
        if let Some(reservation) = &program.guest_spec.reservation {
            guest.hold_to(reservation, &self.watcher);
        }
        let start = Instant::now();
        let loaded = guest
            .load(program.spec.clone(), network.of_instance(id))
            .await?;
        let init = start.elapsed();
        phases::ended(Phase::Init);
        Ok(Booted {
            guest,
            loaded,
            timings: Timings { boot, init },
        })
    }
}

pub fn new_instance_id() -> String {
    format!("i-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

/// Reports a slow step of a running daemon.
pub fn log_step(step: &str) {
    tracing::info!("{step}");
}
