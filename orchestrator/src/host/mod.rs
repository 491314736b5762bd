//! What a daemon takes from its host, and gives back.

mod allocator;
mod cgroups;
pub mod cpu;
pub mod memory;
mod scratch;
mod users;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use fcfaas_snapshots::Digest;
use rustix::process::{Pid, PidfdFlags, Resource, Signal};

pub use cgroups::{Cgroup, Cgroups, Hierarchy};
pub use scratch::{Scratch, Staged, data_extents};
pub use users::{User, Users};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// One daemon's share of the host.
#[derive(Debug)]
pub struct Host {
    /// Marks this daemon's cgroups and processes. It follows from the state
    /// folder, so a successor finds what a killed daemon left.
    pub tag: String,
    pub scratch: Scratch,
    pub users: Users,
}

impl Host {
    /// Call with `state_dir` locked and before any thread starts: as root, this
    /// enters a mount namespace.
    pub fn claim(state_dir: &Path, first_uid: Option<u32>) -> Result<Self> {
        let state_dir = state_dir.canonicalize()?;
        let digest = Digest::of(state_dir.as_os_str().as_bytes()).to_string();
        // Jailed users must read what is staged; its folder keeps others out.
        rustix::process::umask(0o022.into());
        raise_descriptor_limit().context("cannot raise the limit on open files")?;
        Ok(Self {
            tag: format!("fcfaas-{}", &digest[..12]),
            scratch: Scratch::create(state_dir.join("run"))?,
            users: Users::new(first_uid, u32::from_str_radix(&digest[..3], 16)?)?,
        })
    }

    /// What the daemon and its files in memory take up.
    pub fn shared_bytes(&self) -> u64 {
        memory::held_by_daemon() + self.scratch.memory_bytes()
    }
}

fn raise_descriptor_limit() -> rustix::io::Result<()> {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum.map(|most| most.min(1 << 20));
    rustix::process::setrlimit(Resource::Nofile, limit)
}

/// Kills `pid` if it is ours. The process is pinned before the question is
/// asked, so a reused id cannot bring the signal to a stranger.
pub fn kill_if(pid: i32, is_ours: impl FnOnce() -> bool) {
    let pinned = Pid::from_raw(pid)
        .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    if let Some(process) = pinned
        && is_ours()
        && rustix::process::pidfd_send_signal(process, Signal::KILL).is_ok()
    {
        tracing::debug!(pid, "killed a leftover process");
    }
}
