//! The kernel's running totals for an address space.

use std::fs::File;

use crate::error::Result;
use crate::procfs::{self, Stat};
use crate::{PAGE, Pid};

#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub mapped_pages: usize,
    /// Approximate, as each processor delays reporting a few dozen pages.
    pub resident_pages: usize,
    /// Page faults of all of the process's threads, living or not.
    pub faults: usize,
}

/// An open `/proc/PID/stat`.
pub(super) struct StatFile(File);

impl StatFile {
    pub fn open(pid: Pid) -> Result<Self> {
        procfs::open(pid, "stat").map(Self)
    }

    pub fn read(&self) -> Result<Usage> {
        let stat = Stat::read(&self.0)?;
        let [minor, major, bytes, resident_pages] = stat.numbers([10, 12, 23, 24])?;
        Ok(Usage {
            mapped_pages: bytes / PAGE,
            resident_pages,
            faults: minor.wrapping_add(major),
        })
    }

    /// The lowest possible program break.
    pub fn heap_start(&self) -> Result<usize> {
        Stat::read(&self.0)?.numbers([47]).map(|[start]| start)
    }
}
