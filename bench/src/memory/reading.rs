//! Measures the memory of running clones, and how much of it KSM could save.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use fcfaas_dedup::{PAGE_SIZE, Pages};

use crate::accounts::{Accounts, scratch};
use crate::findings::Chart;
use crate::guest_memory::{MEMORY_FILE, Mapping, file_diff};
use crate::processes::descendants;
use crate::rig::Rig;
use crate::stats::mib;

pub(super) struct Reading {
    plain_mib: f64,
    /// The MiB of guest memory in pages that are zeros or equal another page.
    repeated_mib: f64,
}

/// The MiB used by the daemon, its VMMs and its tmpfs, once they are idle.
pub(super) fn host_mib(rig: &Rig) -> Result<f64> {
    rig.settle();
    let usage = Accounts::open()?.read(&rig.daemon)?;
    Ok(mib(usage.processes + usage.page_tables + usage.scratch))
}

impl Reading {
    /// Computes KSM's best case from page hashes. Real KSM would have to be turned on for the whole
    /// host, and never merges pages of files.
    pub fn of(rig: &Rig) -> Result<Self> {
        let plain_mib = host_mib(rig)?;
        let (hasher, mut distinct, mut held) = (RandomState::new(), HashSet::new(), 0);
        let mut note = |pages: Pages, bytes: u64| {
            distinct.extend(pages.iter().map(|(_, page)| hasher.hash_one(page)));
            held += bytes;
        };
        for entry in fs::read_dir(scratch(&rig.daemon)?)? {
            let path = entry?.path();
            if path.to_string_lossy().ends_with(MEMORY_FILE) {
                let file = File::open(path)?;
                let pages = file_diff(&file, &Pages::default())?;
                note(pages, file.metadata()?.blocks() * 512);
            }
        }
        let vmms = descendants(rig.daemon.pid());
        for mapping in vmms.into_iter().flat_map(Mapping::all_in) {
            let pages = mapping.private_pages()?;
            let bytes = (pages.len() * PAGE_SIZE) as u64;
            note(pages, bytes);
        }
        let repeated_mib = mib(held.saturating_sub((distinct.len() * PAGE_SIZE) as u64));
        Ok(Self {
            plain_mib,
            repeated_mib,
        })
    }

    pub fn add_to(&self, chart: &mut Chart, count: usize) {
        chart.add(count, "plain clones", [self.plain_mib]);
        let merged_mib = self.plain_mib - self.repeated_mib;
        chart.add(count, "with KSM at its best", [merged_mib]);
    }
}
