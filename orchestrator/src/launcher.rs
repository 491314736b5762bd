//! Gathers what a guest is made of, and starts one from nothing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fcfaas_protocol::{Loaded, Runtime};
use fcfaas_rootfs::{Assets, Progress, Root};
use parking_lot::Mutex;

use crate::backend::{self, Backend, BackendKind, Blueprint};
use crate::config::Config;
use crate::function::{Function, Settings};
use crate::guest::Guest;
use crate::host::{Host, Staged, data_extents};
use crate::logs::FunctionLog;
use crate::package;

/// The size of every code drive. A restored guest is not told of a new size, so
/// each image is padded with a hole to that of the blank drive that it replaces.
pub const CODE_DRIVE_BYTES: u64 = 1 << 30;

/// A package or its settings are wrong. It is the caller's fault, not the host's.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Rejected(pub anyhow::Error);

pub struct Launcher {
    pub backend: Box<dyn Backend>,
    pub host: Arc<Host>,
    assets: Assets,
    roots: Mutex<HashMap<Runtime, Arc<Root>>>,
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
        progress: &dyn Progress,
    ) -> Result<Self> {
        let assets = config.assets()?;
        Ok(Self {
            backend: backend::create(kind, config, &host, &assets, progress)?,
            roots: Mutex::default(),
            host,
            assets,
        })
    }

    /// The root image for `runtime`, built if it is missing. It blocks.
    pub fn root(&self, runtime: Runtime, progress: &dyn Progress) -> Result<Arc<Root>> {
        if let Some(root) = self.roots.lock().get(&runtime) {
            return Ok(root.clone());
        }
        let root = Arc::new(self.assets.root(runtime, progress)?);
        self.backend.prepare(&root)?;
        self.roots.lock().insert(runtime, root.clone());
        Ok(root)
    }

    /// Opens a package and readies it for this backend. It blocks.
    pub fn stage(
        &self,
        name: &str,
        settings: Settings,
        zip: &[u8],
        progress: &dyn Progress,
    ) -> Result<(Function, Blueprint)> {
        let tree = self.host.scratch.stage("code");
        let function = settings
            .validate()
            .and_then(|()| package::unpack(zip, &tree))
            .and_then(|()| package::complete(name, settings, &tree))
            .map_err(Rejected)?;
        let code = if self.backend.kind().is_vm() {
            self.code_drive(|image| Ok(fcfaas_rootfs::code_image(&tree, image)?))?
        } else {
            tree
        };
        let blueprint = self.blueprint(&function, code, progress)?;
        Ok((function, blueprint))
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

    /// It blocks.
    fn blueprint(
        &self,
        function: &Function,
        code: Staged,
        progress: &dyn Progress,
    ) -> Result<Blueprint> {
        Ok(Blueprint {
            shape: function.settings.shape(),
            root: self.root(function.runtime, progress)?,
            code: Arc::new(code),
        })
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
        Ok((guest, start.elapsed()))
    }

    /// Boots a guest and loads `function`, with no snapshot on the way.
    pub async fn boot(
        &self,
        id: &str,
        function: &Function,
        blueprint: &Blueprint,
        log: &FunctionLog,
    ) -> Result<Booted> {
        let (mut guest, boot) = self.boot_empty(id, blueprint, log).await?;
        let start = Instant::now();
        let loaded = guest.load(function.spec()).await?;
        let init = start.elapsed();
        Ok(Booted {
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
