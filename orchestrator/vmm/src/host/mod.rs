//! The host resources that a daemon uses: cgroups, user ids, memory and a scratch folder.

mod allocator;
mod cgroups;
pub mod cpu;
pub mod memory;
pub mod production;
mod scratch;
mod socket_owner;
mod sweep;
mod users;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use cgroups::{Cgroup, Cgroups, Freezer, Hierarchy, Limits, use_delegated_cgroup};
use fcfaas_model::{Context, Error, Result};
use fcfaas_store::Digest;
use rustix::process::Resource;
pub use scratch::{Scratch, Staged, data_extents};
pub use socket_owner::client_uid;
use sweep::kill_if;
pub use users::{User, Users};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[derive(Debug)]
pub struct Host {
    /// Marks this daemon's cgroups and processes. The tag is derived from the state folder, so the
    /// next daemon can find what a killed daemon left.
    pub tag: String,
    pub scratch: Scratch,
    pub users: Users,
    /// The time limit for one step of a VMM or an agent, such as a load or a save.
    pub patience: Duration,
}

impl Host {
    /// Call with `state_dir` locked and before any thread starts: as root, this
    /// enters a mount namespace.
    pub fn claim(state_dir: &Path, patience: Duration, first_uid: Option<u32>) -> Result<Self> {
        let state_dir = state_dir.canonicalize()?;
        let digest = Digest::of(state_dir.as_os_str().as_bytes()).to_string();
        // Jailed users must be able to read staged files. The scratch folder keeps other users out.
        rustix::process::umask(0o022.into());
        raise_descriptor_limit()?;
        let tag = sweep::tag_of(&state_dir)?;
        sweep::clear_leftovers(&tag)?;
        Ok(Self {
            tag,
            patience,
            scratch: Scratch::create(state_dir.join("run"))?,
            users: Users::new(
                first_uid,
                u32::from_str_radix(&digest[..3], 16).map_err(Error::host)?,
            )?,
        })
    }

    /// A host that uses only `dir`, for a backend that starts no process.
    pub fn in_folder(dir: &Path, patience: Duration) -> Result<Self> {
        Ok(Self {
            tag: String::new(),
            scratch: Scratch::in_folder(dir),
            users: Users::new(None, 0)?,
            patience,
        })
    }

    /// The bytes of memory that the daemon and its scratch files use.
    pub fn shared_bytes(&self) -> u64 {
        memory::held_by_daemon() + self.scratch.memory_bytes()
    }
}

/// Makes a path absolute. Expands `~`, since no shell has done so for a path read from a file.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Ok(std::env::home_dir()
            .context("this user has no home folder")?
            .join(rest)),
        Err(_) => Ok(std::path::absolute(path)?),
    }
}

/// Each guest and each connection takes descriptors, and the usual limit is 1,024.
pub fn raise_descriptor_limit() -> Result<()> {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum.map(|most| most.min(1 << 20));
    rustix::process::setrlimit(Resource::Nofile, limit)
        .context("cannot raise the limit on open files")
}
