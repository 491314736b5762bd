//! What `/proc` says of a daemon and of the processes under it.

use std::fs;

use anyhow::{Context, Result};
use serde::Serialize;

/// What a process holds.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Holdings {
    pub name: String,
    /// Page tables, and its share of the anonymous pages that it maps.
    pub bytes: u64,
    pub descriptors: usize,
}

impl Holdings {
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let kib = |file, key| -> Result<u64> {
            let text = read(file)?;
            let value = text.lines().find_map(|line| line.strip_prefix(key));
            let value = value.with_context(|| format!("/proc/{pid}/{file} lacks {key}"))?;
            Ok(value.trim_end_matches("kB").trim().parse()?)
        };
        Ok(Self {
            name: read("comm")?.trim().to_owned(),
            bytes: 1024 * (kib("smaps_rollup", "Pss_Anon:")? + kib("status", "VmPTE:")?),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        })
    }
}

/// The children of `ancestor`, their children, and so on.
pub(crate) fn descendants(ancestor: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let lineage = |pid| std::iter::successors(parent(pid), |&pid| parent(pid));
    pids.filter(|&pid| lineage(pid).any(|it| it == ancestor))
        .collect()
}

fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}
