//! Zeroed memory that stands in for the large mappings of requests.
//!
//! A new mapping costs a fault for every page. So the checkpoint has a reserve, from
//! which the tracer answers a large `mmap`, and the rewind zeroes those pages where
//! they are. They are left lazily freed: the kernel may take them back whenever the
//! process is short of memory, and they read as zeros either way.
//!
//! Isolation does not rest on the loans. Every rewind asks the kernel which pages of
//! the reserve exist, and zeroes or drops each of them.

use std::fs::File;
use std::io::IoSlice;

use syscalls::Sysno;

use crate::error::{Result, Step};
use crate::injector::{Injector, int};
use crate::journal::MappingChanges;
use crate::policy::{LARGE_MAPPING, Syscall};
use crate::ranges::{Ranges, Span, pieces};
use crate::sys::memory::{MAX_VECTORS, scan, write_vectored};
use crate::{PAGE, Pid};

/// Only what requests use takes memory.
const RESERVE_BYTES: usize = 128 << 20;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
static ZEROS: [u8; 4 * PAGE] = [0; 4 * PAGE];

/// It is empty if the process has none.
#[derive(Debug, Default, Clone)]
pub(crate) struct Reserve(pub Span);

/// What happens in place of a system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Substitute {
    /// An `mmap` returns this address.
    Lend(usize),
    /// A `munmap` frees its range lazily.
    TakeBack,
}

impl Reserve {
    /// Maps one between guard pages, so that it merges with nothing.
    pub fn map(injector: &mut Injector) -> Result<Self> {
        let flags = ANONYMOUS | libc::MAP_NORESERVE;
        let args = [0, RESERVE_BYTES + 2 * PAGE, 0, int(flags), int(-1), 0];
        let mut batch = injector.batch();
        let map = batch.attempt(Sysno::mmap, &args);
        // Init may have limited its address space.
        let Ok(guard) = injector.run(&batch)?.result(map) else {
            return Ok(Self::default());
        };
        let start = guard + PAGE;
        let mut batch = injector.batch();
        let open = batch.attempt(Sysno::mprotect, &[start, RESERVE_BYTES, int(READ_WRITE)]);
        let opened = injector.run(&batch)?.result(open);
        Ok(opened.map_or_else(|_| Self::default(), |_| Self(start..start + RESERVE_BYTES)))
    }

    /// Decides whether the reserve serves a call. Each byte is lent once in a request,
    /// since only a rewind zeroes it.
    pub fn substitute(&self, call: &Syscall, changes: &mut MappingChanges) -> Option<Substitute> {
        let length = call.word(1).checked_next_multiple_of(PAGE)?;
        let unlent = self.0.start + changes.lent_bytes;
        let is_intact = |span: &Span| {
            let altered = [&changes.replaced, &changes.reprotected];
            altered
                .iter()
                .all(|it| it.within(span.clone()).next().is_none())
        };
        match call.sysno()? {
            Sysno::mmap => {
                let is_plain = matches!(call.args, [0, _, _, _, _, 0])
                    && (call.int(2), call.int(3)) == (READ_WRITE, ANONYMOUS);
                let span = unlent..unlent.checked_add(length)?;
                let fits = length >= LARGE_MAPPING && span.end <= self.0.end;
                (is_plain && fits && is_intact(&span)).then(|| {
                    changes.lent_bytes += length;
                    Substitute::Lend(span.start)
                })
            }
            Sysno::munmap => {
                let span = call.word(0)..call.word(0).checked_add(length)?;
                let is_valid = span.start.is_multiple_of(PAGE) && length > 0;
                let is_lent = self.0.start <= span.start && span.end <= unlent;
                (is_valid && is_lent && is_intact(&span)).then_some(Substitute::TakeBack)
            }
            _ => None,
        }
    }

    /// Returns the pages that were lent and hold data. If there are others, it adds
    /// all that was not lent to the ranges that are mapped afresh.
    pub(super) fn survey(&self, pagemap: &File, changes: &mut MappingChanges) -> Result<Ranges> {
        let mut used = Ranges::default();
        scan(pagemap, self.0.clone(), 0, false, &mut used).step("find the reserve's pages")?;
        let unlent = self.0.start + changes.lent_bytes..self.0.end;
        if used.within(unlent.clone()).next().is_some() {
            changes.any = true;
            changes.replaced.insert(unlent.clone());
        }
        Ok(used.within(self.0.start..unlent.start).collect())
    }

    /// Zeroes `pages`, and lets the kernel have them back if it needs them.
    pub(super) fn wipe(&self, pages: &Ranges, injector: &mut Injector) -> Result<()> {
        if pages.is_empty() {
            return Ok(());
        }
        zero(injector.pid, pages)?;
        let mut batch = injector.batch();
        // Locked memory refuses, and stays resident as its owner asked.
        batch.attempt(
            Sysno::madvise,
            &[self.0.start, self.0.len(), int(libc::MADV_FREE)],
        );
        injector.run(&batch).map(drop)
    }
}

fn zero(pid: Pid, pages: &Ranges) -> Result<()> {
    // Long targets let the kernel pin many pages at once; a short source stays in cache.
    for target in pages
        .iter()
        .flat_map(|span| pieces(span, MAX_VECTORS * ZEROS.len()))
    {
        let sources = pieces(target.clone(), ZEROS.len());
        let sources: Vec<_> = sources
            .map(|piece| IoSlice::new(&ZEROS[..piece.len()]))
            .collect();
        write_vectored(pid, &sources, &[target]).step("zero the reserve")?;
    }
    Ok(())
}
