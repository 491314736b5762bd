//! Reads from `/proc` the resources of a daemon and its descendants.

use std::fs;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;

/// A child process that is sent the signal, and waited for, when this is dropped.
pub(crate) struct ChildGuard(pub Child, pub Signal);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), self.1);
            let _ = self.0.wait();
        }
    }
}

/// The memory and descriptors of one process.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Resources {
    pub name: String,
    /// The bytes of its page tables, and its proportional share of anonymous pages.
    pub bytes: u64,
    pub descriptors: usize,
}

impl Resources {
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let size = |file, key| size_in(&read(file)?, key);
        Ok(Self {
            name: read("comm")?.trim().to_owned(),
            bytes: size("smaps_rollup", "Pss_Anon:")? + size("status", "VmPTE:")?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }
}

pub(crate) fn descendants(ancestor: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{ancestor}/task"));
    let lists = (threads.into_iter().flatten().flatten())
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let listed = String::from_iter(lists);
    let children = listed.split_whitespace().filter_map(|it| it.parse().ok());
    let mut pids = Vec::from_iter(children.flat_map(process_tree));
    pids.sort_unstable();
    pids
}

/// Fails if the kernel lacks the `children` files that [`descendants`] reads.
pub(crate) fn check_kernel() -> Result<()> {
    let listed = fs::metadata("/proc/thread-self/children").map(drop);
    listed.context("the benchmarks need a kernel with CONFIG_PROC_CHILDREN")
}

/// A reading of how busy a process and its descendants are.
pub(crate) struct Activity {
    pids: Vec<u32>,
    /// Processor time in hundredths of a second, with that of ended children.
    ticks: u64,
    /// Detects work that is waiting for a processor, and so adds no ticks.
    has_runnable_thread: bool,
}

impl Activity {
    pub fn under(root: u32) -> Self {
        let pids = process_tree(root);
        let stats = pids.iter().filter_map(|pid| stat(format!("/proc/{pid}")));
        let times = stats.flat_map(|fields| fields.into_iter().skip(11).take(4));
        let threads = fs::read_dir(format!("/proc/{root}/task"));
        let threads = threads.into_iter().flatten().flatten();
        Self {
            ticks: times.filter_map(|time| time.parse::<u64>().ok()).sum(),
            has_runnable_thread: threads
                .filter_map(|thread| stat(thread.path())?.into_iter().next())
                .any(|state| state == "R" || state == "D"),
            pids,
        }
    }

    /// Whether nothing has run since `earlier`. One tick is allowed for idle guests' timers.
    pub fn is_quiet_since(&self, earlier: &Self) -> bool {
        self.pids == earlier.pids && self.ticks <= earlier.ticks + 1 && !self.has_runnable_thread
    }
}

/// The processor time of a process's present threads.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let nanoseconds = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        stat.split(' ').next()?.parse::<u64>().ok()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(Duration::from_nanos(threads.filter_map(nanoseconds).sum()))
}

pub(crate) fn process_tree(root: u32) -> Vec<u32> {
    [vec![root], descendants(root)].concat()
}

/// In bytes, the value of a line such as `VmPTE:  12 kB`.
pub(crate) fn size_in(text: &str, key: &str) -> Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    let value = value.with_context(|| format!("/proc does not give {key}"))?;
    Ok(1024 * value.trim_end_matches("kB").trim().parse::<u64>()?)
}

/// The fields of a task's `stat`, from its state on.
fn stat(task: impl AsRef<Path>) -> Option<Vec<String>> {
    let text = fs::read_to_string(task.as_ref().join("stat")).ok()?;
    let fields = text.rsplit_once(") ")?.1.split(' ');
    Some(fields.map(str::to_owned).collect())
}
