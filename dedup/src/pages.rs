//! Pages of guest memory, and sorted sets of them.

use std::fmt;

use crate::Error;

/// Bytes in a page.
pub const PAGE_SIZE: usize = 4096;

/// The content of one page.
pub type Page = [u8; PAGE_SIZE];

/// Patches work on 64-bit words, the size of a guest's pointers.
pub(crate) const WORD_SIZE: usize = 8;
/// A line is eight words. Patches skip whole lines, and pieces begin and end at lines.
pub(crate) const LINE_SIZE: usize = 64;
pub(crate) const LINES: usize = PAGE_SIZE / LINE_SIZE;

pub(crate) type Line = [u8; LINE_SIZE];

pub(crate) static ZERO_PAGE: Page = [0; PAGE_SIZE];

/// The number of a page in a memory file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageIndex(pub u32);

impl PageIndex {
    /// Where the page starts in the memory file, in bytes.
    pub fn offset(self) -> u64 {
        u64::from(self.0) * PAGE_SIZE as u64
    }
}

/// A set of pages, sorted by index, in one contiguous buffer.
#[derive(Default, Clone, PartialEq, Eq)]
pub struct Pages {
    indexes: Vec<PageIndex>,
    // A flat vector of bytes, because the allocator zeroes only those lazily.
    bytes: Vec<u8>,
}

impl Pages {
    /// Zero-filled pages at `indexes`, which may repeat and be in any order.
    pub fn with_indexes(mut indexes: Vec<PageIndex>) -> Self {
        indexes.sort_unstable();
        indexes.dedup();
        let bytes = vec![0; indexes.len() * PAGE_SIZE];
        Self { indexes, bytes }
    }

    /// Zero-filled pages at strictly rising `indexes`. Allocation may fail, as the count is
    /// untrusted.
    pub(crate) fn try_zeroed(indexes: Vec<PageIndex>) -> Result<Self, Error> {
        let len = indexes.len() * PAGE_SIZE;
        let bytes = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory(len))?;
        Ok(Self { indexes, bytes })
    }

    /// The number of pages.
    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Whether there are no pages.
    pub fn is_empty(&self) -> bool {
        self.indexes.is_empty()
    }

    /// The page at `index`, if the set has it.
    pub fn get(&self, index: PageIndex) -> Option<&Page> {
        let position = self.indexes.binary_search(&index).ok()?;
        Some(&self.contents()[position])
    }

    /// Each page, in order of index.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (PageIndex, &Page)> {
        self.indexes.iter().copied().zip(self.contents())
    }

    /// Each page, in order of index, to be filled.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (PageIndex, &mut Page)> {
        let contents = self.bytes.as_chunks_mut().0;
        self.indexes.iter().copied().zip(contents)
    }

    /// Keeps only the pages for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(PageIndex, &Page) -> bool) {
        let mut kept = 0;
        for position in 0..self.len() {
            let index = self.indexes[position];
            if !keep(index, &self.contents()[position]) {
                continue;
            }
            if kept != position {
                self.indexes[kept] = index;
                self.contents_mut().copy_within(position..=position, kept);
            }
            kept += 1;
        }
        self.indexes.truncate(kept);
        self.bytes.truncate(kept * PAGE_SIZE);
        self.bytes.shrink_to_fit();
    }

    /// Each run of consecutive pages, with its first index. One system call can write a run.
    pub fn runs(&self) -> impl Iterator<Item = (PageIndex, &[u8])> {
        let mut rest = self.bytes.as_slice();
        run_lengths(&self.indexes)
            .map_while(move |(first, bytes)| Some((first, rest.split_off(..bytes)?)))
    }

    /// Like [`Pages::runs`], but mutable. One system call can fill a run.
    pub fn runs_mut(&mut self) -> impl Iterator<Item = (PageIndex, &mut [u8])> {
        let mut rest = self.bytes.as_mut_slice();
        run_lengths(&self.indexes)
            .map_while(move |(first, bytes)| Some((first, rest.split_off_mut(..bytes)?)))
    }

    pub(crate) fn contents(&self) -> &[Page] {
        self.bytes.as_chunks().0
    }

    pub(crate) fn contents_mut(&mut self) -> &mut [Page] {
        self.bytes.as_chunks_mut().0
    }
}

/// Shows no content, which belongs to a tenant and must stay out of logs.
impl fmt::Debug for Pages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pages")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let words = bytes.as_chunks::<WORD_SIZE>().0;
    words.iter().map(|word| u64::from_le_bytes(*word))
}

/// The first index and the length in bytes of each run in `sorted`.
fn run_lengths(sorted: &[PageIndex]) -> impl Iterator<Item = (PageIndex, usize)> {
    sorted
        .chunk_by(|earlier, later| later.0 - earlier.0 == 1)
        .map(|run| (run[0], run.len() * PAGE_SIZE))
}
