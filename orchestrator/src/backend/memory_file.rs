//! The file that restored guests map as their RAM.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use fcfaas_dedup::{PAGE_SIZE, Page, PageIndex, Pages, Parent, Zeros};
use memmap2::Mmap;

use crate::host::{Scratch, Staged};

/// What the name of every memory file ends in, also inside a jail.
pub const MEMORY_FILE_NAME: &str = "guest.mem";

/// A sparse image of guest RAM that never changes once made.
#[derive(Debug)]
pub struct MemoryFile {
    path: Staged,
    map: Mmap,
    /// Where it is not a hole. The file cannot say: guests fill holes by touching them.
    written: Vec<Range<usize>>,
}

impl MemoryFile {
    /// A file of `bytes` zeros, with `pages` written over them.
    pub fn new(scratch: &Scratch, bytes: u64, pages: &Pages) -> Result<Self> {
        Self::write(
            scratch,
            bytes,
            pages.runs().map(|(first, run)| (first.offset(), run)),
        )
    }

    /// A copy of this file, with `pages` written over it.
    pub fn merged(&self, scratch: &Scratch, pages: &Pages) -> Result<Self> {
        let below = self.written.iter();
        let below = below.map(|range| (range.start as u64, &self.map[range.clone()]));
        let above = pages.runs().map(|(first, run)| (first.offset(), run));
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
                anyhow::ensure!(offset + run.len() as u64 <= bytes, "a page is outside RAM");
                file.write_all_at(run, offset)?;
                let start = usize::try_from(offset)?;
                written.push(start..start + run.len());
            }
            file.set_len(bytes)?;
            // SAFETY: nothing changes the file from here on. It lies in the daemon's
            // private folder, and VMMs map it privately.
            Ok((unsafe { Mmap::map(&file) }?, written))
        };
        let (map, written) = write().context("cannot write a guest memory file")?;
        Ok(Self { path, map, written })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The memory or disk that the file takes up.
    pub fn allocated_bytes(&self) -> u64 {
        use std::os::unix::fs::MetadataExt;
        self.path.metadata().map_or(0, |file| file.blocks() * 512)
    }
}

impl Parent for MemoryFile {
    fn page(&self, index: PageIndex) -> &Page {
        let (pages, _) = self.map.as_chunks::<PAGE_SIZE>();
        pages
            .get(index.0 as usize)
            .unwrap_or_else(|| Zeros.page(index))
    }
}
