//! Measures a daemon's memory and disk use from the kernel's figures, not the daemon's own.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{major, minor, statvfs};
use serde::Serialize;
use walkdir::WalkDir;

use crate::daemon::Daemon;
use crate::processes::{descendants, process_tree, size_in};

/// A daemon's resource use in bytes. No page is counted in two fields.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Usage {
    /// The PSS and swap of the daemon and its descendants, without files on the scratch tmpfs.
    pub processes: u64,
    pub page_tables: u64,
    /// The tmpfs with bases, memory files, code images and jails.
    pub scratch: u64,
    /// Drives that VMMs read through the page cache, counted as if all were cached.
    pub drives: u64,
    /// The growth of the whole host's slab, kernel stacks and per-processor memory. The daemon's
    /// cgroup would miss the kernel memory that its VMMs leave behind in their own cgroups.
    pub kernel: u64,
    /// The state folder's size on disk, which is not counted as memory.
    pub disk: u64,
}

impl Usage {
    pub fn memory(&self) -> u64 {
        self.processes + self.page_tables + self.scratch + self.drives + self.kernel
    }
}

pub(crate) struct Accounts {
    kernel_at_first: u64,
    drives: u64,
}

impl Accounts {
    /// Records the kernel's memory as a baseline. Call it before the daemon starts.
    pub fn open() -> Result<Self> {
        Ok(Self {
            kernel_at_first: kernel_bytes()?,
            drives: 0,
        })
    }

    /// Finds the drives outside the scratch. Call it while a VM runs.
    pub fn note_drives(&mut self, daemon: &Daemon) -> Result<()> {
        let scratch = scratch(daemon)?.metadata()?.dev();
        let tables = descendants(daemon.pid()).into_iter();
        let descriptors = tables.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let files = descriptors.flatten().flatten();
        let sizes: HashMap<_, _> = files
            .filter_map(|descriptor| fs::metadata(descriptor.path()).ok())
            .filter(|it| it.is_file() && it.nlink() > 0 && it.dev() != scratch)
            .map(|it| ((it.dev(), it.ino()), it.blocks() * 512))
            .collect();
        self.drives = sizes.values().sum();
        Ok(())
    }

    pub fn read(&self, daemon: &Daemon) -> Result<Usage> {
        let scratch = scratch(daemon)?;
        let (device, room) = (scratch.metadata()?.dev(), statvfs(&scratch)?);
        let device = format!("{:02x}:{:02x}", major(device), minor(device));
        let mut usage = Usage {
            processes: 0,
            page_tables: 0,
            scratch: (room.f_blocks - room.f_bfree) * room.f_frsize,
            drives: self.drives,
            kernel: kernel_bytes()?.saturating_sub(self.kernel_at_first),
            disk: allocated(&daemon.state_dir())?,
        };
        for pid in process_tree(daemon.pid()) {
            let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
            usage.processes += mapped_beside(&device, &read("smaps")?)?;
            usage.page_tables += size_in(&read("status")?, "VmPTE:")?;
        }
        Ok(usage)
    }
}

/// The tmpfs, which is mounted only in the daemon's namespace.
pub(crate) fn scratch(daemon: &Daemon) -> Result<PathBuf> {
    let state = daemon.state_dir().canonicalize()?;
    let root = PathBuf::from(format!("/proc/{}/root", daemon.pid()));
    let scratch = root.join(state.strip_prefix("/")?).join("run");
    let found = scratch
        .metadata()
        .context("cannot see the daemon's scratch")?;
    ensure!(
        found.dev() != state.metadata()?.dev(),
        "the daemon has no tmpfs of its own to measure; run this as root"
    );
    Ok(scratch)
}

/// Sums the PSS in `smaps`. For mappings of files on `device`, only privately copied pages count.
fn mapped_beside(device: &str, smaps: &str) -> Result<u64> {
    let (mut bytes, mut resident_key) = (0, "Pss:");
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some(key) if key == resident_key || key == "SwapPss:" => bytes += size_in(line, key)?,
            Some(range) if !range.ends_with(':') => {
                let is_counted = words.nth(2) == Some(device);
                resident_key = if is_counted { "Anonymous:" } else { "Pss:" };
            }
            _ => {}
        }
    }
    Ok(bytes)
}

fn kernel_bytes() -> Result<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let keys = ["Slab:", "KernelStack:", "Percpu:"];
    keys.iter().map(|key| size_in(&meminfo, key)).sum()
}

fn allocated(folder: &Path) -> Result<u64> {
    let entries = WalkDir::new(folder).into_iter();
    entries.map(|it| Ok(it?.metadata()?.blocks() * 512)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_scratch_file_only_the_private_copies_are_counted() {
        let smaps = "\
            1000-9000 rw-p 00000000 00:2a 7 /memory\n\
            Pss: 900 kB\nPss_Dirty: 900 kB\nAnonymous: 40 kB\nSwapPss: 0 kB\nVmFlags: rd wr\n\
            a000-f000 rw-p 00000000 00:00 0\n\
            Pss: 8 kB\nPss_Dirty: 8 kB\nAnonymous: 16 kB\nSwapPss: 4 kB\nVmFlags: rd wr\n";
        assert_eq!(mapped_beside("00:2a", smaps).unwrap(), (40 + 8 + 4) << 10);
        assert_eq!(mapped_beside("00:2b", smaps).unwrap(), (900 + 8 + 4) << 10);
    }
}
