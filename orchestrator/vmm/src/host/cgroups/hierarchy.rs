//! Finds the mounted cgroup hierarchies, and names their files.

use std::path::PathBuf;
use std::{fs, io};

use fcfaas_model::{Context, Result};

use super::folder::Folder;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupVersion {
    V1 = 1,
    V2 = 2,
}

impl CgroupVersion {
    pub fn memory_limit_file(self) -> &'static str {
        match self {
            Self::V1 => "memory.limit_in_bytes",
            Self::V2 => "memory.max",
        }
    }

    pub(super) fn cpu_quota_file(self) -> &'static str {
        match self {
            Self::V1 => "cpu.cfs_quota_us",
            Self::V2 => "cpu.max",
        }
    }
}

/// A mounted cgroup hierarchy.
#[derive(Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub version: CgroupVersion,
    pub mount: PathBuf,
}

impl Hierarchy {
    /// Finds the hierarchy that has the memory controller.
    pub fn find() -> Result<Self> {
        Self::with("memory").context("no cgroup hierarchy with the memory controller is mounted")
    }

    pub(super) fn with(controller: &str) -> Option<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
        let mut lines = mounts.lines();
        lines.find_map(|line| Self::from_mount(line, controller))
    }

    fn from_mount(line: &str, controller: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let [_, mount, kind, options, ..] = fields[..] else {
            return None;
        };
        let mount = PathBuf::from(mount);
        let (version, controllers) = match kind {
            "cgroup" => (CgroupVersion::V1, options.replace(',', " ")),
            "cgroup2" => (
                CgroupVersion::V2,
                fs::read_to_string(mount.join("cgroup.controllers")).ok()?,
            ),
            _ => return None,
        };
        let has_it = controllers.split_whitespace().any(|it| it == controller);
        has_it.then_some(Self { version, mount })
    }

    /// Creates a daemon's parent cgroup. A sweep must have removed any leftover parent.
    pub(super) fn make_parent(&self, tag: &str) -> Result<Folder> {
        Folder::create(self.mount.join(tag))
    }

    /// Makes controllers available to the children of `parent`.
    pub(super) fn delegate(&self, parent: &Folder, controllers: &str) -> io::Result<()> {
        if self.version == CgroupVersion::V2 {
            for dir in [&self.mount, &parent.0] {
                fs::write(dir.join("cgroup.subtree_control"), controllers)?;
            }
        }
        Ok(())
    }
}
