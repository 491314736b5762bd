//! Putting the address space back in shape, without reading the memory map.
//!
//! Whatever is new lies in the gaps between the checkpoint's regions, so unmapping
//! the gaps removes it. Whatever happened to the regions themselves is in the journal.

use std::fs::File;
use std::os::unix::fs::FileExt;

use syscalls::Sysno;

use super::regions::{ADDRESS_LIMIT, Region, select};
use crate::error::{Result, Step, irreversible};
use crate::injector::{Batch, Injector, int};
use crate::journal::MappingChanges;
use crate::ranges::{Ranges, Span};
use crate::{PAGE, Pid, procfs};

const STEP: &str = "restore a mapping";
/// The advice that sets each of these flags.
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
    statm: File,
}

/// Gives anonymous regions a flag that new mappings lack, so that the two never
/// merge. A merged mapping would read as soft-dirty throughout.
pub(super) fn keep_apart(regions: &[Region], injector: &mut Injector) -> Result<()> {
    let mut batch = injector.batch();
    for span in select(regions, |region| {
        region.is_anonymous() && region.is_writable()
    })
    .iter()
    {
        batch.call(
            "mark a mapping",
            Sysno::madvise,
            &[span.start, span.len(), int(libc::MADV_DONTDUMP)],
        );
    }
    injector.run(&batch).map(drop)
}

impl Layout {
    pub fn capture(regions: Vec<Region>, injector: &mut Injector) -> Result<Self> {
        let mut batch = injector.batch();
        let query = batch.attempt(Sysno::brk, &[0]);
        let program_break = injector.run(&batch)?.result(query).step("find the heap")?;
        Ok(Self {
            mapped: select(&regions, |_| true),
            regions,
            heap: heap_start(injector.pid)?..program_break,
            statm: procfs::open(injector.pid, "statm")?,
        })
    }

    /// Whether the address space has its old size. A plain `mmap` or a deeper stack
    /// can only add to it, and all that subtracts is noticed.
    pub fn has_same_size(&self) -> Result<bool> {
        let mut text = [0; 128];
        let length = self
            .statm
            .read_at(&mut text, 0)
            .step("read the memory size")?;
        let pages = str::from_utf8(&text[..length])
            .ok()
            .and_then(|text| text.split(' ').next());
        Ok(pages.and_then(|pages| pages.parse().ok()) == Some(self.mapped.page_count()))
    }

    /// Adds what a lowered program break took away to the replaced ranges.
    pub fn account_for_break(&self, changes: &mut MappingChanges) {
        if let Some(lowest) = changes.lowest_break {
            let [start, end] =
                [lowest.max(self.heap.start), self.heap.end].map(|a| a.next_multiple_of(PAGE));
            changes
                .replaced
                .extend(self.mapped.within(start.min(end)..end));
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
            batch.call(
                "remove new mappings",
                Sysno::munmap,
                &[gap.start, gap.len()],
            );
        }
        let mut emptied = Ranges::default();
        let reprotected = changes.reprotected.difference(&changes.replaced);
        let dropped = changes.dropped.difference(&changes.replaced);
        for region in &self.regions {
            for span in changes.replaced.within(region.span.clone()) {
                remap(region, span.clone(), batch)?;
                emptied.insert(span);
            }
            for span in reprotected.within(region.span.clone()) {
                reprotect(region, span.clone(), batch)?;
                emptied.extend(empty(region, span, batch));
            }
            for span in dropped.within(region.span.clone()) {
                // Emptied again, since `MADV_FREE` may drop a page at any later time.
                emptied.extend(empty(region, span, batch));
            }
        }
        Ok(emptied)
    }

    /// The program break of the checkpoint.
    pub fn program_break(&self) -> usize {
        self.heap.end
    }
}

fn remap(region: &Region, span: Span, batch: &mut Batch) -> Result<()> {
    if !region.is_anonymous() || ["gd", "lo", "dp", "sl"].iter().any(|flag| region.has(flag)) {
        irreversible!(
            "the request unmapped or altered init's mapping of {}",
            region.describe()
        );
    }
    let reserve = if region.has("nr") {
        libc::MAP_NORESERVE
    } else {
        0
    };
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | reserve;
    let args = [
        span.start,
        span.len(),
        int(region.protection),
        int(flags),
        usize::MAX,
        0,
    ];
    batch.call(STEP, Sysno::mmap, &args);
    for (_, advice) in ADVICE.iter().filter(|(flag, _)| region.has(flag)) {
        batch.call(
            STEP,
            Sysno::madvise,
            &[span.start, span.len(), int(*advice)],
        );
    }
    Ok(())
}

fn reprotect(region: &Region, span: Span, batch: &mut Batch) -> Result<()> {
    if region.is_special() {
        irreversible!(
            "the request changed the protection of {}",
            region.describe()
        );
    }
    batch.call(
        STEP,
        Sysno::mprotect,
        &[span.start, span.len(), int(region.protection)],
    );
    Ok(())
}

/// Discards the private pages in `span`. Shared memory has none.
fn empty(region: &Region, span: Span, batch: &mut Batch) -> Option<Span> {
    (!region.is_shared()).then(|| {
        discard(span.clone(), batch);
        span
    })
}

pub(super) fn discard(span: Span, batch: &mut Batch) {
    batch.call(
        "discard pages",
        Sysno::madvise,
        &[span.start, span.len(), int(libc::MADV_DONTNEED)],
    );
}

fn heap_start(pid: Pid) -> Result<usize> {
    /// Field 47 of `stat`, counted from the third, which follows the name.
    const START_BRK: usize = 47 - 3;
    let stat = procfs::read(pid, "stat")?;
    let fields = stat
        .rsplit_once(')')
        .map(|(_, fields)| fields.split_whitespace());
    procfs::understood(fields.and_then(|mut fields| fields.nth(START_BRK)?.parse().ok()))
}
