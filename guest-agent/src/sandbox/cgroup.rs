//! The sandbox's control group, of either version.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::MAX_TASKS;
use super::peak::MemoryPeak;
use crate::error::{Result, Step};
use crate::platform::Layout;

#[derive(Debug, Clone)]
pub(crate) struct Cgroup {
    path: PathBuf,
    unified: bool,
    other_paths: Vec<PathBuf>,
}

impl Cgroup {
    pub fn of(layout: &Layout) -> Self {
        Self {
            path: layout.cgroup.clone(),
            other_paths: layout.other_cgroups.clone(),
            unified: layout.cgroup.join("cgroup.controllers").exists(),
        }
    }

    pub fn limit_tasks(&self) -> Result<()> {
        unless_absent(self.set("pids.max", MAX_TASKS)).step("limit processes")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn limit_memory(&self, mib: u32) -> Result<()> {
        let bytes = u64::from(mib) << 20;
        let memory = || self.set(self.pick("memory.limit_in_bytes", "memory.max"), bytes);
        let swap = || {
            unless_absent(match self.unified {
                true => self.set("memory.swap.max", 0),
                false => self.set("memory.memsw.limit_in_bytes", bytes),
            })
        };
        // Version 1 requires memory <= memory plus swap, so a raise must set the swap limit first.
        match memory() {
            Ok(()) => swap(),
            Err(_) => swap().and_then(|()| memory()),
        }
        .step("limit the memory")
    }

    /// Has the kernel slow the cgroup's processes above `bytes`. Version 1 has no such limit.
    pub fn slow_above(&self, bytes: u64) -> Result<()> {
        unless_absent(self.set("memory.high", bytes)).step("limit the memory")
    }

    pub fn memory_events(&self) -> Option<fs::File> {
        fs::File::open(self.path.join("memory.events")).ok()
    }

    pub fn memory_stat(&self) -> Result<fs::File> {
        fs::File::open(self.path.join("memory.stat")).step("open a cgroup's counters")
    }

    /// Enables limits on child cgroups. This cgroup can then hold no processes itself.
    pub fn delegate(&self) -> Result<()> {
        let mut controllers = ["+memory", "+pids"].into_iter();
        let enable = |it| unless_absent(self.set("cgroup.subtree_control", it));
        controllers.try_for_each(enable).step("divide the cgroup")
    }

    /// Names a child, which need not exist.
    pub fn child(&self, name: &str) -> Self {
        Self {
            path: self.path.join(name),
            ..self.clone()
        }
    }

    /// Creates the cgroup, replacing any empty old one, whose counters would mislead.
    pub fn create(self) -> Result<Self> {
        unless_absent(fs::remove_dir(&self.path)).step("remove a cgroup")?;
        fs::create_dir(&self.path).step("make a cgroup")?;
        Ok(self)
    }

    /// Moves the calling process in, which must have one thread.
    pub fn join(&self) -> Result<()> {
        for path in &self.other_paths {
            fs::write(path.join("tasks"), "0").step("join a cgroup")?;
        }
        // Moving one's own thread spares the wait for an RCU grace period.
        let list = self.pick("tasks", "cgroup.procs");
        self.set(list, 0).step("join the cgroup")
    }

    pub fn memory_peak(&self) -> MemoryPeak {
        let name = self.pick("memory.max_usage_in_bytes", "memory.peak");
        MemoryPeak::open(&self.path.join(name))
    }

    /// Counts the threads of all of the cgroup's processes.
    pub fn task_count(&self) -> u64 {
        let list = fs::read_to_string(self.path.join(self.pick("tasks", "cgroup.threads")));
        list.unwrap_or_default().lines().count() as u64
    }

    pub fn processes(&self) -> Result<Vec<Pid>> {
        let list = fs::read_to_string(self.path.join("cgroup.procs")).step("list processes")?;
        let pids = list.lines().filter_map(|pid| pid.parse().ok());
        Ok(pids.filter_map(Pid::from_raw).collect())
    }

    /// Whether the kernel has killed a process here for want of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let name = self.pick("memory.oom_control", "memory.events");
        let counters = fs::read_to_string(self.path.join(name)).unwrap_or_default();
        let mut kills = counters.lines().filter_map(|l| l.strip_prefix("oom_kill "));
        kills.any(|count| count != "0")
    }

    fn pick(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.unified { v2 } else { v1 }
    }

    fn set(&self, name: &str, value: impl ToString) -> io::Result<()> {
        let mut file = fs::File::options().write(true).open(self.path.join(name))?;
        file.write_all(value.to_string().as_bytes())
    }
}

/// Ignores a missing file, as the kernel may lack swap accounting or the pids controller.
fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
