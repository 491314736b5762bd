//! Restores the layout of the address space, without reading the memory map.
//!
//! Whatever is new lies in the gaps between the checkpoint's regions, so unmapping
//! the gaps removes it. Whatever happened to the regions themselves is in the journal.

use std::fs::File;
use std::os::fd::{AsFd, RawFd};

use syscalls::Sysno;

use super::regions::{self, ADDRESS_LIMIT, Region, select};
use super::usage::Usage;
use crate::descriptors::handover;
use crate::error::{Result, Step, irreversible};
use crate::injector::{Batch, Injector, int};
use crate::mappings::MappingChanges;
use crate::ranges::{Ranges, Span};
use crate::{PAGE, Pid};

const STEP: &str = "restore a mapping";
/// The `madvise` advice that sets each of these flags of `smaps`.
const ADVICE: [(&str, i32); 7] = [
    ("dd", libc::MADV_DONTDUMP),
    ("dc", libc::MADV_DONTFORK),
    ("wf", libc::MADV_WIPEONFORK),
    ("hg", libc::MADV_HUGEPAGE),
    ("nh", libc::MADV_NOHUGEPAGE),
    ("sr", libc::MADV_SEQUENTIAL),
    ("rr", libc::MADV_RANDOM),
];

pub(super) struct Layout {
    pub regions: Vec<Region>,
    pub mapped: Ranges,
    /// From the lowest possible program break to the checkpoint's.
    heap: Span,
}

/// Gives anonymous regions a flag that new mappings lack, so that the two never
/// merge. A merged mapping would read as soft-dirty throughout.
pub(super) fn prevent_merging(regions: &[Region], injector: &mut Injector) -> Result<()> {
    let mut batch = injector.batch();
    for span in select(regions, |it| it.is_anonymous() && it.is_writable()).iter() {
        batch.advise("mark a mapping", &span, libc::MADV_DONTDUMP);
    }
    injector.run(&batch).map(drop)
}

impl Layout {
    pub fn capture(
        regions: Vec<Region>,
        heap_start: usize,
        injector: &mut Injector,
    ) -> Result<Self> {
        let mut batch = injector.batch();
        let query = batch.attempt(Sysno::brk, &[0]);
        let program_break = injector.run(&batch)?.result(query).step("find the heap")?;
        Ok(Self {
            mapped: select(&regions, |_| true),
            regions,
            heap: heap_start..program_break,
        })
    }

    /// Whether the address space has the checkpoint's size. Unnoticed changes, such as a plain
    /// `mmap` or a deeper stack, can only make it larger.
    pub fn has_same_size(&self, usage: Usage) -> bool {
        usage.mapped_pages == self.mapped.page_count()
    }

    /// Adds to `changes.replaced` the ranges that `brk` or `mprotect` changed beyond simple repair.
    pub fn complete(&self, changes: &mut MappingChanges) {
        if let Some(lowest) = changes.lowest_break {
            let lowest = lowest.clamp(self.heap.start, self.heap.end);
            let [start, end] = [lowest, self.heap.end].map(|at| at.next_multiple_of(PAGE));
            changes.replaced.extend(self.mapped.within(start..end));
        }
        // Once a mapping has been writable, the kernel accounts for it as writable forever.
        if !changes.reprotected.is_empty() {
            let read_only = select(&self.regions, |region| !region.is_writable());
            let altered = changes.reprotected.intersection(&read_only);
            changes.replaced.extend(altered.iter());
        }
    }

    /// Plans the repair. Returns the ranges that it leaves empty, of which the
    /// caller must write back the private pages.
    pub fn repair(&self, changes: &MappingChanges, batch: &mut Batch) -> Result<Ranges> {
        if let Some(lowest) = changes.lowest_break {
            // The break moves down only over a mapping, and up only over none.
            let lowest = lowest.clamp(self.heap.start, self.heap.end);
            if lowest < self.heap.end {
                batch.attempt(Sysno::brk, &[lowest]);
            }
            batch.attempt(Sysno::brk, &[self.heap.end]);
        }
        let everything = Ranges::from_iter(std::iter::once(0..ADDRESS_LIMIT));
        for gap in everything.difference(&self.mapped).iter() {
            let args = [gap.start, gap.len()];
            batch.call("remove new mappings", Sysno::munmap, &args);
        }
        let mut emptied = Ranges::default();
        let reprotected = changes.reprotected.difference(&changes.replaced);
        let dropped = changes.dropped.difference(&changes.replaced);
        for region in &self.regions {
            for span in changes.replaced.within(region.span.clone()) {
                if region.file.is_none() {
                    remap(region, span.clone(), None, batch)?;
                } else {
                    // Unmap now: inotify reports a write through a mapping only when its file
                    // closes.
                    batch.call(STEP, Sysno::munmap, &[span.start, span.len()]);
                }
                emptied.insert(span);
            }
            for span in reprotected.within(region.span.clone()) {
                protect(region, &span, batch);
                emptied.extend(empty(region, span, batch));
            }
            for span in dropped.within(region.span.clone()) {
                // Emptied again, since `MADV_FREE` may drop a page at any later time.
                emptied.extend(empty(region, span, batch));
            }
        }
        Ok(emptied)
    }

    /// Maps whole regions afresh where [`Self::repair`] was not enough: file mappings that were
    /// replaced, and regions left in pieces, whose boundaries could carry data to the next request.
    /// Returns the regions' addresses, which are now empty.
    pub fn rebuild(
        &self,
        replaced: &Ranges,
        frozen_fork: Pid,
        spare_fd: RawFd,
        injector: &mut Injector,
    ) -> Result<Ranges> {
        let starts = regions::starts(injector.pid)?;
        let mut rebuilt = Ranges::default();
        for region in &self.regions {
            let Span { start, end } = region.span;
            let next_start = starts.get(starts.partition_point(|&other| other <= start));
            let in_pieces = next_start.is_some_and(|&next| next < end);
            let lost_file = region.file.is_some() && replaced.overlaps(start..end);
            if !(in_pieces || lost_file) {
                continue;
            }
            let mut batch = injector.batch();
            let fd = region.file.map(|_| spare_fd);
            remap(region, start..end, fd, &mut batch)?;
            if let Some(fd) = fd {
                let file = File::options()
                    .read(true)
                    .write(region.is_shared())
                    .open(region.file_path(frozen_fork))
                    .step(STEP)?;
                handover::install(&[(fd, file.as_fd())], fd, injector)?;
                batch.call(STEP, Sysno::close, &[int(fd)]);
            }
            injector.run(&batch)?;
            rebuilt.insert(start..end);
        }
        Ok(rebuilt)
    }

    /// The program break of the checkpoint.
    pub fn program_break(&self) -> usize {
        self.heap.end
    }
}

/// Maps part of an anonymous region afresh, or the whole of one over the file `fd`.
fn remap(region: &Region, span: Span, fd: Option<RawFd>, batch: &mut Batch) -> Result<()> {
    if region.is_special() || ["gd", "lo", "dp", "sl"].iter().any(|flag| region.has(flag)) {
        let name = region.describe();
        irreversible!("the request unmapped or altered init's mapping of {name}");
    }
    let flag = |wanted, flag| if wanted { flag } else { 0 };
    let flags = libc::MAP_FIXED
        | flag(region.has("ms"), libc::MAP_SHARED)
        | flag(!region.has("ms"), libc::MAP_PRIVATE)
        | flag(region.has("nr"), libc::MAP_NORESERVE)
        | flag(fd.is_none(), libc::MAP_ANONYMOUS);
    // An accounted region, such as the linker's tables, was writable before it became read-only.
    let first = region.protection | flag(region.has("ac"), libc::PROT_WRITE);
    let (start, length) = (span.start, span.len());
    let fd = int(fd.unwrap_or(-1));
    let args = [start, length, int(first), int(flags), fd, region.offset];
    batch.call(STEP, Sysno::mmap, &args);
    if first != region.protection {
        protect(region, &span, batch);
    }
    for (_, advice) in ADVICE.iter().filter(|(flag, _)| region.has(flag)) {
        batch.advise(STEP, &span, *advice);
    }
    Ok(())
}

fn protect(region: &Region, span: &Span, batch: &mut Batch) {
    let args = [span.start, span.len(), int(region.protection)];
    batch.call(STEP, Sysno::mprotect, &args);
}

/// Discards the private pages in `span`. Shared memory has none.
fn empty(region: &Region, span: Span, batch: &mut Batch) -> Option<Span> {
    (!region.is_shared()).then(|| {
        batch.advise("discard pages", &span, libc::MADV_DONTNEED);
        span
    })
}
