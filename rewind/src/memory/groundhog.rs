//! The baseline of the benchmarks: how Groundhog (EuroSys 2023) finds what changed.
//!
//! After every request it reads the memory map, and the page map of every mapping.
//! Its caller then write-protects every page again.

use std::fs::File;

use super::Tracker;
use super::regions::{self, Region, entry};
use crate::Pid;
use crate::error::Result;
use crate::ranges::Ranges;

pub(super) struct Survey {
    pub has_same_layout: bool,
    /// The written pages. Meaningful only within the tracked mappings.
    pub written: Ranges,
}

pub(super) fn survey(
    pid: Pid,
    pagemap: &File,
    tracker: Tracker,
    checkpoint: &[Region],
) -> Result<Survey> {
    let regions = regions::read_headings(pid)?;
    let shape = |region: &Region| (region.span.clone(), region.protection, region.file);
    let (mask, dirty) = match tracker {
        Tracker::SoftDirty => (entry::SOFT_DIRTY, entry::SOFT_DIRTY),
        _ => (entry::WRITE_PROTECTED | entry::FILE_OR_SHARED, 0),
    };
    let mappings = regions.iter().map(|region| region.span.clone());
    Ok(Survey {
        has_same_layout: regions.iter().map(shape).eq(checkpoint.iter().map(shape)),
        written: regions::present_pages(pagemap, mappings, |entry| entry & mask == dirty)?,
    })
}
