//! The sandbox's control group, of either version.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::MAX_TASKS;
use crate::error::{Result, Step};

#[derive(Debug, Clone)]
pub(super) struct Cgroup {
    path: PathBuf,
    unified: bool,
}

impl Cgroup {
    pub fn with_limits(path: &Path, memory_mib: u32) -> Result<Self> {
        let cgroup = Self {
            path: path.to_owned(),
            unified: path.join("cgroup.controllers").exists(),
        };
        let bytes = u64::from(memory_mib) << 20;
        let (memory, swap) = if cgroup.unified {
            ("memory.max", ("memory.swap.max", 0))
        } else {
            (
                "memory.limit_in_bytes",
                ("memory.memsw.limit_in_bytes", bytes),
            )
        };
        cgroup.set(memory, bytes).step("limit the memory")?;
        // Neither swap accounting nor the pids controller need be there.
        for (name, value) in [swap, ("pids.max", MAX_TASKS)] {
            match cgroup.set(name, value) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                set => set.step("limit swap and processes")?,
            }
        }
        Ok(cgroup)
    }

    /// Moves the calling process in.
    pub fn join(&self) -> Result<()> {
        self.set("cgroup.procs", 0).step("join the cgroup")
    }

    pub fn processes(&self) -> Result<Vec<Pid>> {
        let list = fs::read_to_string(self.path.join("cgroup.procs")).step("list processes")?;
        let pids = list.lines().filter_map(|pid| pid.parse().ok());
        Ok(pids.map(Pid::from_raw).collect())
    }

    /// Whether the kernel has killed a process here for want of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let name = if self.unified {
            "memory.events"
        } else {
            "memory.oom_control"
        };
        let counters = fs::read_to_string(self.path.join(name)).unwrap_or_default();
        let mut kills = counters.lines().filter_map(|l| l.strip_prefix("oom_kill "));
        kills.any(|count| count != "0")
    }

    fn set(&self, name: &str, value: u64) -> io::Result<()> {
        let mut file = fs::File::options().write(true).open(self.path.join(name))?;
        file.write_all(value.to_string().as_bytes())
    }
}
