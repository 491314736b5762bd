//! Builds and caches what a guest boots from: the kernel, the initramfs and the
//! root images, all made from ready-built packages, with no compiler and no root.
//!
//! Every call blocks, and none prints. Each asset has an `id` that changes
//! whenever the bytes that a guest sees do, so snapshots can be keyed on ids.
//!
//! ```no_run
//! use fcfaas_protocol::Runtime;
//! use fcfaas_rootfs::{Assets, default_cache_dir};
//!
//! let assets = Assets::new(default_cache_dir()?);
//! let progress = |step: &str| eprintln!("{step}");
//! let kernel = assets.kernel(&progress)?;
//! let initramfs = assets.initramfs(&kernel, "fcfaas-agent".as_ref(), &progress)?;
//! let root = assets.root(Runtime::Python3, &progress)?;
//! # Ok::<(), fcfaas_rootfs::Error>(())
//! ```

#![forbid(unsafe_code)]

mod bzimage;
mod cache;
mod conda;
mod debian;
mod download;
mod erofs;
mod error;
mod files;
mod firecracker;
mod initramfs;
mod java;
mod kernel;
mod launchers;
mod layout;
mod loader;
mod modules;
mod nodejs;
mod npm;
mod own;
mod program;
mod python;
mod root;
mod spec;
mod strip;

use std::env;
use std::path::{Path, PathBuf};

use fcfaas_protocol::RuntimeName;

use crate::cache::Cache;
pub use crate::erofs::code_image;
pub use crate::error::{Error, MissingProgram};
pub use crate::firecracker::{FIRECRACKER_RELEASES, FIRECRACKER_VERSION, FirecrackerBinaries};
pub use crate::initramfs::Initramfs;
pub use crate::kernel::Kernel;
pub use crate::launchers::Launchers;
pub use crate::own::Choice;
pub use crate::program::{HOST_PROGRAMS, MICROMAMBA, find_program};
pub use crate::root::Root;
pub use fcfaas_protocol::FUNCTION_UID;

/// Is told of each slow step as it starts. A cache hit reports nothing.
pub trait Progress: Sync {
    /// `what` is a phrase such as "downloading the guest kernel".
    fn step(&self, what: &str);
}

impl<F: Fn(&str) + Sync> Progress for F {
    fn step(&self, what: &str) {
        self(what);
    }
}

/// `FCFAAS_CACHE_DIR`, or else `fcfaas` in the user's XDG cache folder.
pub fn default_cache_dir() -> Result<PathBuf, Error> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(dir) = variable("FCFAAS_CACHE_DIR") {
        return Ok(dir.into());
    }
    variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|dir| dir.join("fcfaas"))
        .ok_or(Error::NoCacheDir)
}

/// The guest assets in one cache folder, which processes can share.
///
/// Each method returns the cached asset, or builds it if it is missing or
/// truncated. The cache keeps the most recently requested versions of each
/// asset, so ask again before each boot rather than keep a path for long.
#[derive(Debug, Clone)]
pub struct Assets {
    cache: Cache,
    trial: Option<Choice>,
}

impl Assets {
    /// Uses `cache_dir`, which is created at first need.
    pub fn new(cache_dir: PathBuf) -> Self {
        Self {
            cache: Cache::new(cache_dir),
            trial: None,
        }
    }

    /// Uses `trial`, if it is set, instead of the choice that is saved in the cache.
    pub fn trying(self, trial: Option<Choice>) -> Self {
        Self { trial, ..self }
    }

    /// Which assets are the operator's own.
    pub fn choice(&self) -> Result<Choice, Error> {
        self.trial
            .clone()
            .map_or_else(|| Choice::read(&self.cache), Ok)
    }

    /// Saves `choice` in the cache, for all its users from now on.
    pub fn adopt(&self, choice: &Choice) -> Result<(), Error> {
        choice.write(&self.cache)
    }

    /// Adds a `vmlinux` or a bzImage to `choice`, unless it lacks a required option. Returns
    /// warnings.
    pub fn take_kernel(
        &self,
        choice: &mut Choice,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<Vec<String>, Error> {
        own::kernel::take(choice, &self.cache, path, progress)
    }

    /// Adds a root file system to `choice`, for `runtimes`. If that is empty, for the Python in it.
    pub fn take_root(
        &self,
        choice: &mut Choice,
        path: &Path,
        runtimes: &[RuntimeName],
        progress: &dyn Progress,
    ) -> Result<(), Error> {
        own::root::take(choice, &self.cache, path, runtimes, progress)
    }

    /// Adds an agent to `choice`. It is used only as long as the `shipped` agent is unchanged.
    pub fn take_agent(
        &self,
        choice: &mut Choice,
        path: &Path,
        shipped: &Path,
        progress: &dyn Progress,
    ) -> Result<(), Error> {
        own::agent::take(choice, &self.cache, path, shipped, progress)
    }

    /// The guest kernel.
    pub fn kernel(&self, progress: &dyn Progress) -> Result<Kernel, Error> {
        match self.choice()?.kernel {
            Some(own) => Ok(own.entry(&self.cache)?.into()),
            None => kernel::get(&self.cache, progress),
        }
    }

    /// The initramfs that runs the program `agent`, or the operator's own, as PID 1 of `kernel`.
    pub fn initramfs(
        &self,
        kernel: &Kernel,
        agent: &Path,
        progress: &dyn Progress,
    ) -> Result<Initramfs, Error> {
        let agent = own::agent::in_use(&self.choice()?, &self.cache, agent)?;
        initramfs::get(&self.cache, kernel, &agent, progress)
    }

    /// The root image for a runtime's version. Custom runtimes get the default Python's.
    pub fn root(
        &self,
        runtime: impl Into<RuntimeName>,
        progress: &dyn Progress,
    ) -> Result<Root, Error> {
        let runtime = runtime.into();
        match self.choice()?.root(runtime) {
            Some(own) => Ok(Root::own(own.entry(&self.cache)?)),
            None => root::get(&self.cache, runtime, progress),
        }
    }

    /// Fails, with the remedy, if a runtime's image is not built and this host lacks
    /// the means to build it. It is quick, and uses no network.
    pub fn check_supply(&self, runtime: RuntimeName) -> Result<(), Error> {
        match self.cached_root(runtime) {
            Some(_) => Ok(()),
            None => root::check_supply(runtime),
        }
    }

    /// The runtime launchers that were compiled into this library, as files.
    pub fn launchers(&self) -> Result<Launchers, Error> {
        launchers::get(&self.cache)
    }

    /// The pinned Firecracker release, downloaded from under `release_url`
    /// (normally [`FIRECRACKER_RELEASES`]) and checked against its checksum there.
    ///
    /// A download panics on an async task: call this from a blocking thread.
    pub fn firecracker(
        &self,
        release_url: &str,
        progress: &dyn Progress,
    ) -> Result<FirecrackerBinaries, Error> {
        firecracker::get(&self.cache, release_url, progress)
    }

    /// The pinned Firecracker release, if it has been downloaded.
    pub fn cached_firecracker(&self) -> Option<FirecrackerBinaries> {
        firecracker::cached(&self.cache)
    }

    /// The guest kernel, if it has been built.
    pub fn cached_kernel(&self) -> Option<Kernel> {
        match self.choice().ok()?.kernel {
            Some(own) => own.entry(&self.cache).ok().map(Kernel::from),
            None => kernel::cached(&self.cache),
        }
    }

    /// The root image for a runtime, if it has been built.
    pub fn cached_root(&self, runtime: impl Into<RuntimeName>) -> Option<Root> {
        let runtime = runtime.into();
        match self.choice().ok()?.root(runtime) {
            Some(own) => own.entry(&self.cache).ok().map(Root::own),
            None => root::cached(&self.cache, runtime),
        }
    }
}
