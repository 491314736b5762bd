//! Inspects and signals a sandbox's processes.

use std::fs;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

use crate::error::{Result, Step};

/// A process's resident memory that no file backs, or 0 once the process has ended.
pub(crate) fn anonymous_kib(pid: impl std::fmt::Display) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let kib = line.and_then(|it| it.trim_end_matches("kB").trim().parse().ok());
    kib.unwrap_or(0)
}

pub(super) fn signal_all(processes: &[Pid], signal: Signal) -> Result<()> {
    processes
        .iter()
        .try_for_each(|&pid| match process::kill_process(pid, signal) {
            Err(Errno::SRCH) => Ok(()),
            sent => sent.step("signal the function"),
        })
}

/// The states of a process's threads, leaving out those that end meanwhile.
pub(super) fn thread_states(pid: Pid) -> impl Iterator<Item = char> {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid()));
    threads.into_iter().flatten().filter_map(|thread| {
        let stat = fs::read(thread.ok()?.path().join("stat")).ok()?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        stat.get(name_end + 2).copied().map(char::from)
    })
}
