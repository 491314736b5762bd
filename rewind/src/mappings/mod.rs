//! A request's changes to the address space, and the reserve that serves its new mappings.

mod loans;

use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Arc;

use self::loans::Loans;
pub(crate) use self::loans::Substitute;
use crate::error::{Result, Step};
use crate::ranges::{Ranges, Span, pieces};
use crate::sys::memory::{MAX_VECTORS, scan, write_vectored};
use crate::{PAGE, Pid};

pub(crate) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub(crate) const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
static ZEROS: [u8; 4 * PAGE] = [0; 4 * PAGE];

/// Zeroed memory to lend to requests. Either span is empty if it could not be mapped.
#[derive(Debug, Clone)]
pub(crate) struct Reserve {
    pub pid: Pid,
    pub pagemap: Arc<File>,
    pub mappings: Span,
    /// From the page after init's heap to the kernel's program break. Memory above the break that
    /// the process sees is always zero, so the kernel can take over at any call, as in a forked
    /// child.
    pub heap: Span,
    pub init_break: usize,
    pub lowest_break: usize,
}

/// Changes to the address space, clipped to what the checkpoint maps.
#[derive(Debug, Default)]
pub(crate) struct MappingChanges {
    pub any: bool,
    /// Ranges that were unmapped, moved, mapped over or given other flags.
    pub replaced: Ranges,
    pub reprotected: Ranges,
    pub dropped: Ranges,
    /// The lowest program break among the `brk` calls that reached the kernel.
    pub lowest_break: Option<usize>,
    pub loans: Loans,
}

impl MappingChanges {
    /// Whether `span` is still mapped as the checkpoint has it.
    pub fn is_intact(&self, span: Span) -> bool {
        let altered = [&self.replaced, &self.reprotected];
        (altered.iter()).all(|it| !it.overlaps(span.clone()))
    }
}

impl Reserve {
    pub fn spans(&self) -> Ranges {
        Ranges::from_iter([self.heap.clone(), self.mappings.clone()])
    }

    /// Returns the lent pages that hold data. If an unlent page holds data too, it marks the whole
    /// unlent range as dropped in `changes`.
    pub fn survey(&self, changes: &mut MappingChanges) -> Result<Ranges> {
        let Self { heap, mappings, .. } = self;
        let loans = &changes.loans;
        let unlent = [
            loans.highest_break.clamp(heap.start, heap.end)..heap.end,
            mappings.start + loans.mapped_bytes..mappings.end,
        ];
        let mut borrowed = Ranges::default();
        for (whole, unlent) in [heap, mappings].into_iter().zip(unlent) {
            let used = (self.existing(whole.clone())).step("find the reserve's pages")?;
            borrowed.extend(used.within(whole.start..unlent.start));
            if used.overlaps(unlent.clone()) {
                changes.any = true;
                changes.dropped.insert(unlent);
            }
        }
        Ok(borrowed)
    }

    fn existing(&self, span: Span) -> io::Result<Ranges> {
        let mut pages = Ranges::default();
        scan(&self.pagemap, span, 0, false, &mut pages).map(|()| pages)
    }

    fn zero_what_exists(&self, span: Span) -> io::Result<()> {
        self.zero(&self.existing(span)?)
    }

    pub fn zero(&self, pages: &Ranges) -> io::Result<()> {
        // Long targets let the kernel pin many pages at once; a short source stays in cache.
        let targets = pages.iter();
        for target in targets.flat_map(|span| pieces(span, MAX_VECTORS * ZEROS.len())) {
            let sources = pieces(target.clone(), ZEROS.len());
            let sources = Vec::from_iter(sources.map(|it| IoSlice::new(&ZEROS[..it.len()])));
            write_vectored(self.pid, &sources, &[target])?;
        }
        Ok(())
    }
}
