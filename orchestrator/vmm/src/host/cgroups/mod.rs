//! A cgroup for each instance, under one parent for each daemon. Cgroup v1 has a hierarchy for each
//! controller, so under v1 an instance has up to three cgroups: memory, cpu and freezer.

mod folder;
mod hierarchy;
mod shares;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fcfaas_memory::budget::Owner;
use fcfaas_model::{Context, Result, ensure};
use folder::{Folder, destroy};
use hierarchy::CgroupVersion;
pub use hierarchy::{Hierarchy, use_delegated_cgroup};
use rustix::process::Pid;
use shares::{Share, Shares};

/// The kernel's default period for a cgroup's CPU quota.
const CPU_PERIOD_MICROS: u64 = 100_000;

/// A daemon's parent cgroups. They keep the default CPU weight, so that when processors are short,
/// all guests together weigh as much as the daemon, which every request needs.
#[derive(Debug)]
pub struct Cgroups {
    pub version: CgroupVersion,
    parent: Folder,
    /// The path of `parent` within its hierarchy, which is how the jailer takes it.
    pub parent_name: PathBuf,
    cpu: Option<CpuControl>,
    /// Set under cgroup v1. Under v2, every cgroup can be frozen.
    freezer: Option<Folder>,
    shares: Shares,
}

#[derive(Debug)]
struct CpuControl {
    /// Set if the cpu controller has a hierarchy of its own.
    parent: Option<Folder>,
    /// The least quota above it, as in a container. Cgroup v1 refuses a larger quota below it.
    ceiling_micros: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub memory_bytes: u64,
    pub cpus: u32,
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
        let freezer = Hierarchy::with("freezer").filter(|_| memory.version == CgroupVersion::V1);
        Ok(Self {
            version: memory.version,
            parent_name: memory.delegated.join(tag),
            cpu: cpu.ok(),
            freezer: freezer.map(|it| it.make_parent(tag)).transpose()?,
            shares: Shares::default(),
            parent,
        })
    }

    /// Under cgroup v1, a process that a killed daemon left frozen cannot be killed until it thaws.
    pub(super) fn thaw_leftovers(tag: &str) {
        let parent =
            Hierarchy::with("freezer").and_then(|it| fs::read_dir(it.top().join(tag)).ok());
        for entry in parent.into_iter().flatten().flatten() {
            Freezer(CgroupVersion::V1, entry.path()).set_frozen(false);
        }
    }

    /// Removes the cgroups that a killed daemon left, and kills the processes in them.
    pub(super) fn sweep(tag: &str) -> Result<()> {
        let hierarchies = ["memory", "cpu", "freezer"]
            .into_iter()
            .filter_map(Hierarchy::with);
        let dirs = hierarchies.map(|it| it.top().join(tag));
        dirs.filter(|dir| dir.exists()).try_for_each(|dir| {
            destroy(&dir).with_context(|| format!("cannot clear the cgroup {}", dir.display()))
        })
    }

    /// Has the kernel slow the guests if together they pass `bytes`. Cgroup v1 cannot do that.
    pub fn slow_above(&self, bytes: u64) {
        // Without the first limit, the kernel would meet the second by swapping.
        for (file, value) in [("memory.swap.max", 0), ("memory.high", bytes)] {
            let _unsupported = self.parent.set(file, value);
        }
    }

    /// Makes the cgroups that the jailer will put a VMM in.
    pub fn for_jailer(&self, name: &str) -> Result<Cgroup> {
        Ok(Cgroup {
            version: self.version,
            main: self.parent.child(name)?,
            cpu: self.own_cpu_parent().map(|it| it.child(name)).transpose()?,
            freezer: None,
            _share: None,
        })
    }

    /// Makes the cgroups of a guest that is not a VM, within `owner`'s share of the processors.
    pub fn for_sandbox(&self, name: &str, owner: Option<&Owner>, cpus: u32) -> Result<Cgroup> {
        let can_freeze = self.version == CgroupVersion::V2 || self.freezer.is_some();
        ensure!(
            can_freeze,
            "no cgroup hierarchy with the freezer controller is mounted"
        );
        let share = owner.map(|it| self.share_of(it)).transpose()?;
        let in_share = |parent: &Folder| share.as_ref().map_or(parent, |it| &it.folder).child(name);
        let (main, cpu) = match self.own_cpu_parent() {
            Some(cpu_parent) => (self.parent.child(name)?, Some(in_share(cpu_parent)?)),
            None => (in_share(&self.parent)?, None),
        };
        let cgroup = Cgroup {
            version: self.version,
            freezer: self.freezer.as_ref().map(|it| it.child(name)).transpose()?,
            _share: share,
            main,
            cpu,
        };
        self.limit_cpu(&cgroup, cpus).map(|()| cgroup)
    }

    /// Moves a process to a new cgroup within `owner`'s share of the processors. It blocks.
    pub fn adopt(&self, pid: Pid, owner: &Owner, limits: Option<Limits>) -> Result<Cgroup> {
        let share = self.share_of(owner)?;
        let cgroup = Cgroup {
            version: self.version,
            main: share.folder.child(&self.shares.name("vmm"))?,
            cpu: None,
            freezer: None,
            _share: Some(share),
        };
        match (limits, self.own_cpu_parent()) {
            // The process stays in its cgroup of the memory controller.
            (Some(limits), Some(_)) => self.limit_cpu(&cgroup, limits.cpus)?,
            (Some(limits), None) => self.limit(&cgroup, limits)?,
            (None, _) => {}
        }
        cgroup.main.set("cgroup.procs", pid).map(|()| cgroup)
    }

    pub fn limit(&self, cgroup: &Cgroup, limits: Limits) -> Result<()> {
        (cgroup.main).set(self.version.memory_limit_file(), limits.memory_bytes)?;
        self.limit_cpu(cgroup, limits.cpus)
    }

    /// The file name and quota that limit a child cgroup to the time of `cpus` processors.
    pub fn cpu_limit(&self, cpus: u32) -> Option<(&'static str, u64)> {
        let ceiling = self.cpu.as_ref()?.ceiling_micros.unwrap_or(u64::MAX);
        let quota = u64::from(cpus) * CPU_PERIOD_MICROS;
        Some((self.version.cpu_quota_file(), quota.min(ceiling)))
    }

    fn limit_cpu(&self, cgroup: &Cgroup, cpus: u32) -> Result<()> {
        (self.cpu_limit(cpus)).map_or(Ok(()), |(file, quota)| cgroup.cpu().set(file, quota))
    }

    fn own_cpu_parent(&self) -> Option<&Folder> {
        self.cpu.as_ref()?.parent.as_ref()
    }

    fn share_of(&self, owner: &Owner) -> Result<Arc<Share>> {
        let controllers = match (self.version, &self.cpu) {
            (CgroupVersion::V1, _) => None,
            (CgroupVersion::V2, Some(_)) => Some("+memory +pids +cpu"),
            (CgroupVersion::V2, None) => Some("+memory +pids"),
        };
        let parent = self.own_cpu_parent().unwrap_or(&self.parent);
        self.shares.of(owner, parent, controllers)
    }
}

impl CpuControl {
    fn create(tag: &str, memory: &Hierarchy, memory_parent: &Folder) -> Result<Self> {
        // The jailer takes one cgroup version, and one parent for all controllers.
        let cpu = Hierarchy::with("cpu").filter(|cpu| cpu.version == memory.version);
        let cpu = cpu.context("no cgroup hierarchy with the cpu controller is mounted")?;
        ensure!(
            cpu.delegated == memory.delegated,
            "the cpu controller was not delegated with the memory controller"
        );
        let own_parent = (cpu != *memory).then(|| cpu.make_parent(tag)).transpose()?;
        let parent = own_parent.as_ref().unwrap_or(memory_parent);
        (cpu.delegate(parent, "+cpu")).context("cannot enable the cpu controller")?;
        ensure!(
            parent.0.join(cpu.version.cpu_quota_file()).exists(),
            "the kernel lacks CONFIG_CFS_BANDWIDTH"
        );
        Ok(Self {
            parent: own_parent,
            ceiling_micros: cpu.enclosing().filter_map(|it| v1_quota_micros(&it)).min(),
        })
    }
}

/// A cgroup's quota, if it has one, scaled to [`CPU_PERIOD_MICROS`].
fn v1_quota_micros(dir: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(dir.join(name)).ok()?.trim().parse().ok();
    let (quota, period): (u64, u64) = (read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?);
    quota.checked_mul(CPU_PERIOD_MICROS)?.checked_div(period)
}

/// An instance's cgroups, which are emptied and removed when this is dropped.
#[derive(Debug)]
pub struct Cgroup {
    version: CgroupVersion,
    main: Folder,
    /// Folders in hierarchies of cgroup v1 other than the one that `main` is in.
    cpu: Option<Folder>,
    freezer: Option<Folder>,
    _share: Option<Arc<Share>>,
}

impl Cgroup {
    pub fn dir(&self) -> &Path {
        &self.main.0
    }

    /// The cgroups of v1 that a process must join as well as [`Self::dir`].
    pub fn other_dirs(&self) -> impl Iterator<Item = &Path> {
        self.cpu
            .iter()
            .chain(&self.freezer)
            .map(|it| it.0.as_path())
    }

    /// Opens the file that holds the cgroup's memory use, in bytes.
    pub fn open_usage(&self) -> Result<File> {
        Ok(File::open(self.dir().join(match self.version {
            CgroupVersion::V1 => "memory.usage_in_bytes",
            CgroupVersion::V2 => "memory.current",
        }))?)
    }

    pub fn freezer(&self) -> Freezer {
        Freezer(
            self.version,
            self.freezer.as_ref().unwrap_or(&self.main).0.clone(),
        )
    }

    fn cpu(&self) -> &Folder {
        self.cpu.as_ref().unwrap_or(&self.main)
    }
}

/// Stops and resumes every process in one cgroup.
#[derive(Debug)]
pub struct Freezer(CgroupVersion, PathBuf);

impl Freezer {
    pub fn set_frozen(&self, is_frozen: bool) {
        let (file, states) = match self.0 {
            CgroupVersion::V1 => ("freezer.state", ["THAWED", "FROZEN"]),
            CgroupVersion::V2 => ("cgroup.freeze", ["0", "1"]),
        };
        let _is_gone = fs::write(self.1.join(file), states[usize::from(is_frozen)]);
    }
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
        let owner = |function: &str| Owner {
            tenant: "t".into(),
            function: function.into(),
        };
        let [child, twin, cousin] = [("a", "f"), ("b", "f"), ("c", "g")].map(|(name, function)| {
            (cgroups.for_sandbox(name, Some(&owner(function)), 1)).expect("a child")
        });
        let above = |it: &Cgroup, levels| it.cpu().0.ancestors().nth(levels).map(Path::to_owned);
        assert!(above(&child, 1) == above(&twin, 1) && above(&child, 1) != above(&cousin, 1));
        assert_eq!(above(&child, 2), above(&cousin, 2));
        let emptied = above(&cousin, 1).expect("a parent");
        drop((twin, cousin));
        assert!(!emptied.exists());
        let dirs = [child.dir(), &child.cpu().0].map(Path::to_owned);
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
