//! A cgroup for each instance, under one parent for each daemon. Cgroup v1 has a hierarchy for each
//! controller, so under v1 an instance has two cgroups: memory and cpu.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fcfaas_model::{Context, Result, ensure};

/// How long killed processes may take to leave a cgroup.
const EMPTYING: Duration = Duration::from_secs(10);
/// The kernel's default period for a cgroup's CPU quota.
const CPU_PERIOD_MICROS: u64 = 100_000;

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

    fn cpu_quota_file(self) -> &'static str {
        match self {
            Self::V1 => "cpu.cfs_quota_us",
            Self::V2 => "cpu.max",
        }
    }

    /// The file of a cgroup's CPU weight, and the weight of one busy thread.
    fn cpu_weight(self) -> (&'static str, usize) {
        match self {
            Self::V1 => ("cpu.shares", 1024),
            Self::V2 => ("cpu.weight", 100),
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

    fn with(controller: &str) -> Option<Self> {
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

    /// Creates a daemon's parent cgroup. [`Cgroups::sweep`] must have removed any leftover parent.
    fn make_parent(&self, tag: &str) -> Result<Folder> {
        Folder::create(self.mount.join(tag))
    }

    /// Makes controllers available to the children of `parent`.
    fn delegate(&self, parent: &Folder, controllers: &str) -> io::Result<()> {
        if self.version == CgroupVersion::V2 {
            for dir in [&self.mount, &parent.0] {
                fs::write(dir.join("cgroup.subtree_control"), controllers)?;
            }
        }
        Ok(())
    }
}

/// A daemon's parent cgroup.
#[derive(Debug)]
pub struct Cgroups {
    pub version: CgroupVersion,
    parent: Folder,
    cpu: Option<CpuControl>,
}

#[derive(Debug)]
struct CpuControl {
    /// Set if the cpu controller has a hierarchy of its own.
    parent: Option<Folder>,
    /// The whole hierarchy's quota, as in a container. Cgroup v1 refuses a larger quota below it.
    ceiling_micros: Option<u64>,
}

impl Cgroups {
    /// If the host cannot limit CPU time, this logs a warning and continues without CPU limits.
    pub fn create(tag: &str) -> Result<Self> {
        let memory = Hierarchy::find()?;
        let parent = memory.make_parent(tag)?;
        (memory.delegate(&parent, "+memory +pids"))
            .with_context(|| format!("cannot set up the cgroup {}", parent.0.display()))?;
        let cpu = CpuControl::create(tag, &memory, &parent)
            .inspect_err(|error| tracing::warn!("CPU time is not limited: {error}"));
        Ok(Self {
            version: memory.version,
            cpu: cpu.ok(),
            parent,
        })
    }

    /// Removes the cgroups that a killed daemon left, and kills the processes in them.
    pub(super) fn sweep(tag: &str) -> Result<()> {
        let hierarchies = ["memory", "cpu"].into_iter().filter_map(Hierarchy::with);
        let dirs = hierarchies.map(|it| it.mount.join(tag));
        dirs.filter(|dir| dir.exists()).try_for_each(|dir| {
            destroy(&dir).with_context(|| format!("cannot clear the cgroup {}", dir.display()))
        })
    }

    pub fn child(&self, name: &str) -> Result<Cgroup> {
        let below = |parent: &Folder| Folder::create(parent.0.join(name));
        let cpu_parent = self.cpu.as_ref().and_then(|cpu| cpu.parent.as_ref());
        Ok(Cgroup {
            memory: below(&self.parent)?,
            cpu: cpu_parent.map(below).transpose()?,
        })
    }

    /// The file name and quota that limit a child cgroup to the time of `cpus` processors.
    pub fn cpu_limit(&self, cpus: u32) -> Option<(&'static str, u64)> {
        let ceiling = self.cpu.as_ref()?.ceiling_micros.unwrap_or(u64::MAX);
        let quota = u64::from(cpus) * CPU_PERIOD_MICROS;
        Some((self.version.cpu_quota_file(), quota.min(ceiling)))
    }
}

impl CpuControl {
    fn create(tag: &str, memory: &Hierarchy, memory_parent: &Folder) -> Result<Self> {
        // The jailer works with only one cgroup version at a time.
        let cpu = Hierarchy::with("cpu").filter(|cpu| cpu.version == memory.version);
        let cpu = cpu.context("no cgroup hierarchy with the cpu controller is mounted")?;
        let own_parent = (cpu != *memory).then(|| cpu.make_parent(tag)).transpose()?;
        let parent = own_parent.as_ref().unwrap_or(memory_parent);
        (cpu.delegate(parent, "+cpu")).context("cannot enable the cpu controller")?;
        ensure!(
            parent.0.join(cpu.version.cpu_quota_file()).exists(),
            "the kernel lacks CONFIG_CFS_BANDWIDTH"
        );
        // With the default weight, all instances together would get the CPU share of one thread.
        let (file, weight) = cpu.version.cpu_weight();
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(100));
        fs::write(parent.0.join(file), (weight * cores).to_string())
            .context("cannot set the CPU weight")?;
        Ok(Self {
            parent: own_parent,
            ceiling_micros: v1_quota_micros(&cpu.mount),
        })
    }
}

/// A cgroup's quota, if it has one, scaled to [`CPU_PERIOD_MICROS`].
fn v1_quota_micros(dir: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(dir.join(name)).ok()?.trim().parse().ok();
    let (quota, period): (u64, u64) = (read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?);
    quota.checked_mul(CPU_PERIOD_MICROS)?.checked_div(period)
}

/// An instance's cgroup, which is emptied and removed when this is dropped.
#[derive(Debug)]
pub struct Cgroup {
    memory: Folder,
    cpu: Option<Folder>,
}

impl Cgroup {
    pub fn dir(&self) -> &Path {
        &self.memory.0
    }

    /// The folder in the cpu controller's hierarchy, if that hierarchy is separate from memory's.
    pub fn cpu_dir(&self) -> Option<&Path> {
        self.cpu.as_ref().map(|folder| folder.0.as_path())
    }

    pub fn limit_cpu(&self, (file, quota): (&str, u64)) -> Result<()> {
        let path = self.cpu_dir().unwrap_or(self.dir()).join(file);
        fs::write(&path, quota.to_string())
            .with_context(|| format!("cannot set {}", path.display()))
    }
}

#[derive(Debug)]
struct Folder(PathBuf);

impl Folder {
    fn create(dir: PathBuf) -> Result<Self> {
        fs::create_dir(&dir)
            .with_context(|| format!("cannot create the cgroup {}", dir.display()))?;
        Ok(Self(dir))
    }
}

impl Drop for Folder {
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The harness would hide what `eprintln!` writes in a test that passes.
    fn skip(reason: &str) {
        let line = format!("SKIPPED: the limits of cgroups: {reason}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).expect("a stderr");
    }

    #[test]
    fn a_child_is_limited_and_what_a_killed_daemon_left_is_swept() {
        let tag = format!("fcfaas-test-{}", std::process::id());
        let Ok(cgroups) = Cgroups::create(&tag) else {
            return skip("this user cannot make cgroups");
        };
        let Some(limit) = cgroups.cpu_limit(1) else {
            return skip("this host cannot limit CPU time");
        };
        let child = cgroups.child("child").expect("a child");
        child.limit_cpu(limit).expect("a limit");
        let dirs = [child.dir(), child.cpu_dir().unwrap_or(child.dir())].map(Path::to_owned);
        let quota = fs::read_to_string(dirs[1].join(limit.0)).expect("a quota");
        assert!(quota.starts_with(&limit.1.to_string()), "{quota}");

        let mut orphan = Command::new("sleep").arg("60").spawn().expect("a process");
        fs::write(dirs[1].join("cgroup.procs"), orphan.id().to_string()).expect("a move");
        std::mem::forget((child, cgroups));
        Cgroups::sweep(&tag).expect("a sweep");
        drop(Cgroups::create(&tag).expect("a new parent"));
        assert!(!orphan.wait().expect("its end").success());
        assert!(!dirs.iter().filter_map(|dir| dir.parent()).any(Path::exists));
    }
}
