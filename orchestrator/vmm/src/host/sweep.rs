//! Removes the processes and cgroups that a killed daemon left, whichever backend it used. They are
//! found by the daemon's tag, never by a recorded pid, which may have been reused.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fcfaas_model::{Context, Result};
use fcfaas_store::Digest;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Cgroups, Host};

/// How long a killed process may take to exit.
const DYING: Duration = Duration::from_secs(10);

/// Hashes the device and inode too, because daemons in two containers can have the same path.
pub(super) fn tag_of(state_dir: &Path) -> Result<String> {
    let folder = state_dir.metadata()?;
    let identity = format!("{} {} {state_dir:?}", folder.dev(), folder.ino());
    let digest = Digest::of(identity.as_bytes()).to_string();
    Ok(format!("fcfaas-{}", &digest[..12]))
}

impl Host {
    /// Prefixes the command's `argv[0]` with the tag, so that a later daemon can find the process.
    pub fn mark(&self, command: &mut Command) {
        let name = format!("{}:{}", self.tag, command.get_program().display());
        command.arg0(name);
    }
}

/// Kills processes before removing cgroups: a surviving jailer would create its cgroup again.
pub(super) fn clear_leftovers(tag: &str) -> Result<()> {
    let (mark, began) = (format!("{tag}:"), Instant::now());
    Cgroups::thaw_leftovers(tag);
    while kill_marked(&mark).context("cannot list the host's processes")? {
        if began.elapsed() > DYING {
            tracing::warn!("a process of an earlier daemon does not end; its name begins {mark}");
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Cgroups::sweep(tag)
}

/// Kills the processes whose command line starts with `mark`, and returns whether there were any.
fn kill_marked(mark: &str) -> std::io::Result<bool> {
    let mut has_killed = false;
    for entry in fs::read_dir("/proc")?.flatten() {
        let is_ours = || {
            fs::read(entry.path().join("cmdline")).is_ok_and(|it| it.starts_with(mark.as_bytes()))
        };
        if let Ok(pid) = entry.file_name().to_string_lossy().parse() {
            has_killed |= kill_if(pid, is_ours);
        }
    }
    Ok(has_killed)
}

/// Kills `pid` if `is_ours` says so. A pidfd is opened before that check, so a reused pid cannot
/// direct the signal to an unrelated process.
pub(super) fn kill_if(pid: i32, is_ours: impl FnOnce() -> bool) -> bool {
    let pinned = Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let is_killed =
        pinned.is_some_and(|it| is_ours() && pidfd_send_signal(it, Signal::KILL).is_ok());
    if is_killed {
        tracing::debug!(pid, "killed a leftover process");
    }
    is_killed
}
