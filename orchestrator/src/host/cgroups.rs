//! A memory cgroup for each instance, under one parent for each daemon.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// How long killed processes may take to leave a cgroup.
const EMPTYING: Duration = Duration::from_secs(10);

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
}

/// The mounted hierarchy that has the memory controller.
#[derive(Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub version: CgroupVersion,
    pub mount: PathBuf,
}

impl Hierarchy {
    pub fn find() -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        mounts
            .lines()
            .find_map(Self::from_mount)
            .context("no cgroup hierarchy with the memory controller is mounted")
    }

    fn from_mount(line: &str) -> Option<Self> {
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
        let has_memory = controllers.split_whitespace().any(|name| name == "memory");
        has_memory.then_some(Self { version, mount })
    }
}

/// A daemon's parent cgroup.
#[derive(Debug)]
pub struct Cgroups {
    pub version: CgroupVersion,
    parent: Cgroup,
}

impl Cgroups {
    /// Makes the parent, after clearing away one that a killed daemon left.
    pub fn create(tag: &str) -> Result<Self> {
        let Hierarchy { version, mount } = Hierarchy::find()?;
        let parent = mount.join(tag);
        let create = || {
            destroy(&parent)?;
            fs::create_dir(&parent)?;
            let parent = Cgroup(parent.clone());
            if version == CgroupVersion::V2 {
                for dir in [&mount, &parent.0] {
                    fs::write(dir.join("cgroup.subtree_control"), "+memory +pids")?;
                }
            }
            io::Result::Ok(Self { version, parent })
        };
        create().with_context(|| format!("cannot create the cgroup {}", parent.display()))
    }

    pub fn child(&self, name: &str) -> Result<Cgroup> {
        let dir = self.parent.0.join(name);
        fs::create_dir(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Cgroup(dir))
    }
}

/// A cgroup that is emptied and removed when this is dropped.
#[derive(Debug)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn dir(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = destroy(&self.0) {
            tracing::warn!("cannot remove the cgroup {}: {error}", self.0.display());
        }
    }
}

fn destroy(dir: &Path) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error)
                if error.kind() == ErrorKind::ResourceBusy && started.elapsed() < EMPTYING => {}
            outcome => return outcome,
        }
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                destroy(&entry.path())?;
            }
        }
        for pid in members(dir) {
            super::kill_if(pid, || members(dir).contains(&pid));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn members(dir: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}
