//! Finds the mounted cgroup hierarchies, and the place in each where a daemon makes its cgroups.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use fcfaas_model::{Context, Result};

use super::folder::{Folder, members};

/// The daemon's own cgroup, below the one that was delegated to it.
const DAEMON: &str = "daemon";
const OWN_OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// The text of `/proc/self/cgroup` when the daemon started, if that cgroup was delegated to it.
static DELEGATED: OnceLock<String> = OnceLock::new();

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
    mount: PathBuf,
    /// The path from `mount` to the delegated cgroup. It is empty if there is none.
    pub(super) delegated: PathBuf,
}

/// Makes the guests' cgroups go below this process's cgroup, so that the limits and accounts of a
/// systemd unit or a container cover them. Call it before any other use of cgroups.
pub fn use_delegated_cgroup() -> Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    DELEGATED.get_or_init(|| own);
    // On a large node, a kubelet gives the daemon a higher score than the daemon gives its guests.
    if fs::read_to_string(OWN_OOM_SCORE).is_ok_and(|it| !it.starts_with('-')) {
        let _needs_privilege = fs::write(OWN_OOM_SCORE, "0");
    }
    let memory = Hierarchy::find()?;
    if memory.version == CgroupVersion::V1 {
        return Ok(());
    }
    // A cgroup that holds a process cannot hand controllers to its children.
    let (top, leaf) = (memory.top(), memory.top().join(DAEMON));
    let take_over = || -> io::Result<()> {
        fs::create_dir_all(&leaf)?;
        for pid in members(&top) {
            fs::write(leaf.join("cgroup.procs"), pid.to_string())?;
        }
        // A kubelet sets this, which makes one guest's death for lack of memory end the daemon too.
        fs::write(top.join("memory.oom.group"), "0")
    };
    take_over().with_context(|| {
        let remedy = "it needs Delegate=yes, or a privileged container";
        format!("cannot use the cgroup {}; {remedy}", top.display())
    })
}

impl Hierarchy {
    /// Finds the hierarchy that has the memory controller.
    pub fn find() -> Result<Self> {
        Self::with("memory").context("no cgroup hierarchy with the memory controller is mounted")
    }

    pub(super) fn with(controller: &str) -> Option<Self> {
        let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
        let own = DELEGATED.get().map_or("", String::as_str);
        let mut lines = mounts.lines();
        lines.find_map(|line| Self::from_mount(line, controller, own))
    }

    fn from_mount(line: &str, controller: &str, own_cgroups: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let [_, _, _, root, mount, .., kind, _, options] = fields[..] else {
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
        // `/proc/self/cgroup` names no controller for version 2.
        let name = if kind == "cgroup" { controller } else { "" };
        let own = own_cgroups.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(':')?;
            names.split(',').any(|it| it == name).then_some(path)
        });
        // A container may have mounted only its own part of the hierarchy.
        let delegated = own.and_then(|it| Path::new(it).strip_prefix(root).ok());
        let has_it = controllers.split_whitespace().any(|it| it == controller);
        has_it.then(|| Self {
            delegated: delegated.map(Path::to_owned).unwrap_or_default(),
            version,
            mount,
        })
    }

    /// The cgroup in which daemons make their own.
    pub(super) fn top(&self) -> PathBuf {
        self.mount.join(&self.delegated)
    }

    /// The visible cgroups whose limits apply to all guests.
    pub(super) fn enclosing(&self) -> impl Iterator<Item = PathBuf> {
        self.delegated.ancestors().map(|it| self.mount.join(it))
    }

    /// The least memory limit that applies to all guests.
    pub fn memory_limit(&self) -> Option<u64> {
        let limit = |dir: PathBuf| {
            let text = fs::read_to_string(dir.join(self.version.memory_limit_file())).ok()?;
            text.trim().parse().ok()
        };
        self.enclosing().filter_map(limit).min()
    }

    /// Creates a daemon's parent cgroup. A sweep must have removed any leftover parent.
    pub(super) fn make_parent(&self, tag: &str) -> Result<Folder> {
        Folder::create(self.top().join(tag))
    }

    /// Makes controllers available to the children of `parent`.
    pub(super) fn delegate(&self, parent: &Folder, controllers: &str) -> io::Result<()> {
        if self.version == CgroupVersion::V2 {
            for dir in [&self.top(), &parent.0] {
                fs::write(dir.join("cgroup.subtree_control"), controllers)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_is_the_delegated_cgroup_as_it_is_mounted() {
        let own = "4:cpu,cpuacct:/pods/a\n3:memory:/pods/b\n0::/\n";
        let top = |root, own| {
            let line = format!("9 8 0:7 {root} /cg rw shared:1 - cgroup cgroup rw,cpu,cpuacct");
            Hierarchy::from_mount(&line, "cpu", own).unwrap().top()
        };
        assert_eq!(top("/", own), Path::new("/cg/pods/a"));
        assert_eq!(top("/pods/a", own), Path::new("/cg"));
        assert_eq!(top("/", ""), Path::new("/cg"));
    }
}
