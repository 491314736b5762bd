//! Gathers what a guest is made of, and starts one from nothing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fcfaas_package::{Earlier, Package};
use fcfaas_protocol::workflow::{Capacity, MAX_SANDBOXES, Member};
use fcfaas_protocol::{FunctionSpec, Loaded, RuntimeName};
use fcfaas_rootfs::{Assets, Progress, Root};
use parking_lot::Mutex;

use crate::backend::{self, Backend, BackendKind, Blueprint, Shape};
use crate::catalog::VersionId;
use crate::config::{Config, StartFrom};
use crate::function::Settings;
use crate::guest::Guest;
use crate::host::{Host, Staged, data_extents};
use crate::logs::FunctionLog;
use crate::phases::{self, Phase};
use crate::refusal::{Rejected, blame};
use crate::uplink::{Outlet, Uplink};
use crate::workflow::Workflow;

/// The size of every code drive. A restored guest is not told of a new size, so
/// each image is padded with a hole to that of the blank drive that it replaces.
pub const CODE_DRIVE_BYTES: u64 = 4 << 30;

pub struct Launcher {
    pub backend: Box<dyn Backend>,
    pub host: Arc<Host>,
    pub uplink: Uplink,
    pub start_from: StartFrom,
    groundhog_variable: Option<&'static str>,
    assets: Assets,
    roots: Mutex<HashMap<RuntimeName, Arc<Root>>>,
}

/// A function's code and layers, as they were uploaded.
pub struct Archives {
    pub code: Vec<u8>,
    pub layers: Vec<Vec<u8>>,
    /// What the function had before this code.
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
        look(&package).map_err(blame)
    }
}

/// A package that has been opened, and found fit as far as that can tell.
pub struct Unpacked {
    pub spec: FunctionSpec,
    pub warnings: Vec<String>,
    shape: Shape,
    tree: Staged,
}

/// All that it takes to start a function from nothing.
#[derive(Clone)]
pub struct Program {
    pub spec: Spec,
    pub blueprint: Blueprint,
}

/// What a guest's agent is to load.
#[derive(Clone)]
pub enum Spec {
    Function(Box<FunctionSpec>),
    Workflow {
        definition: Bytes,
        members: Vec<Member>,
        capacity: Capacity,
    },
}

impl Spec {
    pub fn functions(&mut self) -> Vec<&mut FunctionSpec> {
        match self {
            Self::Function(spec) => vec![spec],
            Self::Workflow { members, .. } => members.iter_mut().map(|it| &mut it.spec).collect(),
        }
    }
}

/// A guest that has just booted and loaded its function.
pub struct Booted {
    pub guest: Guest,
    pub loaded: Loaded,
    pub timings: Timings,
}

/// What a start from nothing cost.
#[derive(Debug, Clone, Copy)]
pub struct Timings {
    /// From launching the guest to its agent's first answer.
    pub boot: Duration,
    /// Init, warm-up and checkpoint.
    pub init: Duration,
}

impl Launcher {
    /// Builds the kernel and the initramfs if they are missing. It blocks.
    pub fn new(
        kind: BackendKind,
        config: &Config,
        host: Arc<Host>,
        uplink: Uplink,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let assets = config.assets()?;
        // A later `setup` must not pair its root image with this daemon's kernel.
        let choice = assets.choice()?;
        let assets = assets.trying(Some(choice));
        Ok(Self {
            backend: backend::create(kind, config, &host, &assets, progress)?,
            start_from: if kind.is_vm() {
                config
                    .baselines
                    .map_or(StartFrom::Function, |it| it.start_from)
            } else {
                StartFrom::Nothing
            },
            groundhog_variable: config.baselines.map(|it| it.groundhog_variable),
            roots: Mutex::default(),
            uplink,
            host,
            assets,
        })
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
        let root = Arc::new(self.assets.root(runtime, progress)?);
        self.backend.prepare(&root)?;
        self.roots.lock().insert(runtime, root.clone());
        Ok(root)
    }

    /// One for each of `runtimes`. It blocks.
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
        let supplied = (candidates.iter()).find(|&&it| self.assets.check_supply(it).is_ok());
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
        settings.validate().map_err(Rejected)?;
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
        self.assets
            .check_supply(opened.runtime)
            .map_err(|error| Rejected(error.into()))?;
        let warnings = std::mem::take(&mut opened.warnings);
        let mut spec = settings.spec(name, id, opened).map_err(Rejected)?;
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
        let Unpacked {
            spec, shape, tree, ..
        } = unpacked;
        let blueprint = Blueprint {
            roots: vec![self.root(spec.runtime, progress)?],
            code: self.as_code(tree)?,
            users: 1,
            charge: None,
            shape,
        };
        let spec = Spec::Function(Box::new(spec));
        Ok(Program { spec, blueprint })
    }

    /// The same for a workflow, given the package of each of its members. It blocks.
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
        let blueprint = Blueprint {
            roots: self.roots(&workflow.runtimes(), progress)?,
            code: self.as_code(tree)?,
            users: MAX_SANDBOXES,
            charge: None,
            shape: workflow.settings.shape(),
        };
        let spec = workflow.spec(specs, self.clones_functions());
        Ok(Program { spec, blueprint })
    }

    /// A VM takes an image of the files.
    fn as_code(&self, tree: Staged) -> Result<Arc<Staged>> {
        Ok(Arc::new(match self.backend.kind().is_vm() {
            true => self.code_drive(|image| Ok(fcfaas_rootfs::code_image(&tree, image)?))?,
            false => tree,
        }))
    }

    /// A code drive that holds `image`. It blocks.
    pub fn code_drive_of(&self, image: &[u8]) -> Result<Staged> {
        self.code_drive(|path| Ok(fs::write(path, image)?))
    }

    fn code_drive(&self, write: impl FnOnce(&Staged) -> Result<()>) -> Result<Staged> {
        let drive = self.host.scratch.stage("code.img");
        write(&drive).context("cannot make the code image")?;
        let file = File::options().write(true).open(&drive)?;
        ensure!(
            file.metadata()?.len() <= CODE_DRIVE_BYTES,
            "the code image is larger than its drive"
        );
        file.set_len(CODE_DRIVE_BYTES)?;
        Ok(drive)
    }

    /// Boots a guest with no function in it, and tells how long that took.
    pub async fn boot_empty(
        &self,
        id: &str,
        blueprint: &Blueprint,
        log: &FunctionLog,
    ) -> Result<(Guest, Duration)> {
        let start = Instant::now();
        let mut guest = Guest::greet(self.backend.boot(id, blueprint).await?, log.writer(id))?;
        guest.welcome().await?;
        phases::ended(Phase::Boot);
        Ok((guest, start.elapsed()))
    }

    /// Boots a guest and loads `program`, with no snapshot on the way.
    pub async fn boot(&self, id: &str, program: &Program, outlet: &Outlet) -> Result<Booted> {
        let (guest, boot) = self.boot_empty(id, &program.blueprint, &outlet.log).await?;
        Booted::initialise(guest, boot, id, program, outlet).await
    }
}

impl Booted {
    /// Loads `program` in a guest that has none.
    pub async fn initialise(
        mut guest: Guest,
        boot: Duration,
        id: &str,
        program: &Program,
        outlet: &Outlet,
    ) -> Result<Self> {
        let start = Instant::now();
        let loaded = guest.load(program.spec.clone(), outlet.tether(id)).await?;
        let init = start.elapsed();
        phases::ended(Phase::Init);
        Ok(Self {
            guest,
            loaded,
            timings: Timings { boot, init },
        })
    }
}

/// The image on a code drive, without the hole that pads it.
pub fn read_code_image(drive: &Staged) -> Result<Vec<u8>> {
    let file = File::open(drive)?;
    let end = data_extents(&file)?.last().map_or(0, |extent| extent.end);
    let mut image = vec![0; end.try_into()?];
    file.read_exact_at(&mut image, 0)?;
    Ok(image)
}

/// A name for a guest.
pub fn new_instance_id() -> String {
    format!("i-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

/// Reports a slow step of a running daemon.
pub fn log_step(step: &str) {
    tracing::info!("{step}");
}
