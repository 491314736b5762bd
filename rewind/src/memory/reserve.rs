//! Zeroed memory that stands in for what requests map, and for the growth of their heap.
//!
//! New memory costs a fault for every page. So the checkpoint has a reserve, from which the
//! tracer answers `mmap` and `brk`, and the rewind zeroes those pages where they are. They are
//! left lazily freed: the kernel may take them back whenever the process is short of memory,
//! and they read as zeros either way.
//!
//! Isolation does not rest on the loans. Every rewind asks the kernel which pages of
//! the reserve exist, and zeroes or drops each of them.

use syscalls::Sysno;

use crate::error::{Result, Step};
use crate::injector::{Injector, int};
use crate::mappings::{ANONYMOUS, READ_WRITE, Reserve};
use crate::ranges::{Ranges, Span};
use crate::{PAGE, procfs};

/// The size of the reserve for mappings. Only the part that requests use takes memory.
const MAPPINGS_BYTES: usize = 128 << 20;
const HEAP_BYTES: usize = 64 << 20;
/// The most bytes of init's heap that `brk` may pretend to free. Zeroing a page there copies it.
const MAX_SIMULATED_TRIM: usize = 4 << 20;

impl Reserve {
    /// Maps the reserve. Call [`super::layout::prevent_merging`] on init's mappings first.
    pub fn map(heap_start: usize, injector: &mut Injector) -> Result<Self> {
        let flags = ANONYMOUS | libc::MAP_NORESERVE;
        let args = [0, MAPPINGS_BYTES + 2 * PAGE, 0, int(flags), int(-1), 0];
        let mut batch = injector.batch();
        let map = batch.attempt(Sysno::mmap, &args);
        let query = batch.attempt(Sysno::brk, &[0]);
        let output = injector.run(&batch)?;
        let init_break = output.result(query).step("find the heap")?;
        let above_init = init_break.next_multiple_of(PAGE);
        let heap = above_init..above_init + HEAP_BYTES;

        let mut batch = injector.batch();
        let raise = batch.attempt(Sysno::brk, &[heap.end]);
        // A guard page at each end keeps the reserve from merging with other mappings.
        let open = output.result(map).map(|guard| {
            let args = [guard + PAGE, MAPPINGS_BYTES, int(READ_WRITE)];
            (guard + PAGE, batch.attempt(Sysno::mprotect, &args))
        });
        // These calls may fail, as init may have limited its address space.
        let output = injector.run(&batch)?;
        let opened = open.ok().filter(|(_, it)| output.result(*it).is_ok());
        let is_raised = output.result(raise).ok() == Some(heap.end);
        Ok(Self {
            pid: injector.pid,
            pagemap: procfs::open(injector.pid, "pagemap")?.into(),
            mappings: opened.map_or(0..0, |(start, _)| start..start + MAPPINGS_BYTES),
            heap: if is_raised { heap } else { 0..0 },
            lowest_break: heap_start.max(init_break.saturating_sub(MAX_SIMULATED_TRIM)),
            init_break,
        })
    }

    /// Zeroes `pages`, and lets the kernel have them back if it needs them.
    pub(super) fn wipe(&self, pages: &Ranges, injector: &mut Injector) -> Result<()> {
        self.zero(pages).step("zero the reserve")?;
        let mut batch = injector.batch();
        let is_used = |span: &Span| pages.overlaps(span.clone());
        for span in self.spans().iter().filter(is_used) {
            // The advice fails on locked memory, which then stays resident as its owner asked.
            let args = [span.start, span.len(), int(libc::MADV_FREE)];
            batch.attempt(Sysno::madvise, &args);
        }
        injector.run(&batch).map(drop)
    }
}
