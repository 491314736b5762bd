//! The file that restored guests map as their RAM.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Weak;

use fcfaas_dedup::{PAGE_SIZE, Page, PageIndex, Pages, Parent, Zeros};
use fcfaas_model::{Context, Result, ensure};
use memmap2::Mmap;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

use super::trimmer::{SLACK_AFTERWARDS, SLACK_WHILE_MAPPED, Trimmer};
use crate::host::{Scratch, Staged, data_extents};

/// Every memory file's name ends in this, inside a jail too.
pub const MEMORY_FILE_NAME: &str = "guest.mem";

/// A sparse image of guest RAM whose contents never change once made.
#[derive(Debug)]
pub struct MemoryFile {
    path: Staged,
    map: Mmap,
    /// The byte ranges that hold data, sorted and never adjacent. The rest should stay holes.
    written: Vec<Range<usize>>,
    written_bytes: u64,
    /// The bytes of filled holes that the file may keep, untrimmed, after a VMM has ended.
    pub(super) slack: u64,
    pub(super) trimmer: Mutex<Weak<Trimmer>>,
}

impl MemoryFile {
    /// A file of `bytes` zeros, with `pages` written over them.
    pub fn new(scratch: &Scratch, bytes: u64, pages: &Pages) -> Result<Self> {
        let runs = pages.runs().map(|(first, run)| (first.offset(), run));
        Self::write(scratch, bytes, runs)
    }

    /// Trims less eagerly, for a file whose guests all touch the same holes and would refill them.
    pub fn keeping_filled_holes(mut self) -> Self {
        self.slack = SLACK_WHILE_MAPPED;
        self
    }

    /// A copy of this file, with `layers` written over it in order.
    pub fn merged(&self, scratch: &Scratch, layers: &[&Pages]) -> Result<Self> {
        let below = self.written.iter();
        let below = below.map(|range| (range.start as u64, &self.map[range.clone()]));
        let above = layers.iter().flat_map(|pages| pages.runs());
        let above = above.map(|(first, run)| (first.offset(), run));
        Self::write(scratch, self.map.len() as u64, below.chain(above))
    }

    #[allow(unsafe_code)]
    fn write<'a>(
        scratch: &Scratch,
        bytes: u64,
        runs: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<Self> {
        let path = scratch.stage(MEMORY_FILE_NAME);
        let write = || {
            let file = File::create_new(&path)?;
            let mut written = Vec::new();
            for (offset, run) in runs {
                ensure!(offset + run.len() as u64 <= bytes, "a page is outside RAM");
                file.write_all_at(run, offset)?;
                let start = usize::try_from(offset)?;
                written.push(start..start + run.len());
            }
            file.set_len(bytes)?;
            // SAFETY: no byte of the file changes from here on. It lies in the daemon's
            // private folder, VMMs map it privately, and a trim frees only zeros.
            Ok((unsafe { Mmap::map(&file) }?, coalesce(written)))
        };
        let (map, written) = write().context("cannot write a guest memory file")?;
        Ok(Self {
            written_bytes: written.iter().map(|run| run.len() as u64).sum(),
            slack: SLACK_AFTERWARDS,
            trimmer: Mutex::default(),
            path,
            map,
            written,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    pub(super) fn filled_hole_bytes(&self) -> u64 {
        let allocated = self.path.metadata().map_or(0, |file| file.blocks() * 512);
        allocated.saturating_sub(self.written_bytes)
    }

    /// Frees the zero pages that tmpfs allocates in a hole when a guest touches it, even though the
    /// guest gets a private copy. The private copies are not affected.
    pub(super) fn trim(&self) {
        let trim = || {
            let file = File::options().write(true).open(&self.path)?;
            let filled = data_extents(&file)?;
            let starts = std::iter::once(0).chain(self.written.iter().map(|run| run.end));
            let ends = self
                .written
                .iter()
                .map(|run| run.start)
                .chain([self.map.len()]);
            for hole in starts
                .zip(ends)
                .map(|(start, end)| start as u64..end as u64)
            {
                let first = filled.partition_point(|extent| extent.end <= hole.start);
                for extent in filled[first..].iter().take_while(|it| it.start < hole.end) {
                    let (start, end) = (extent.start.max(hole.start), extent.end.min(hole.end));
                    if start < end {
                        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                        fallocate(&file, punch, start, end - start)?;
                    }
                }
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = trim() {
            tracing::warn!("cannot trim {}: {error}", self.path.display());
        }
    }
}

fn coalesce(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

impl Parent for MemoryFile {
    fn page(&self, index: PageIndex) -> &Page {
        let offset = index.0 as usize * PAGE_SIZE;
        let run = self
            .written
            .get(self.written.partition_point(|run| run.end <= offset));
        // Reading a hole through the mapping would allocate a page for it.
        run.filter(|run| run.start <= offset)
            .and_then(|_| self.map[offset..].first_chunk())
            .unwrap_or_else(|| Zeros.page(index))
    }
}
