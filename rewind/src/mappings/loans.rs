//! Answers a request's `mmap`, `munmap`, `mremap` and `brk` from the reserve, as the kernel would.

use syscalls::Sysno;

use super::{ANONYMOUS, MappingChanges, READ_WRITE, Reserve};
use crate::PAGE;
use crate::policy::{LENT_MAPPING, Syscall};
use crate::ranges::{Ranges, Span};

/// The parts of the reserve that one request has been lent.
#[derive(Debug, Default)]
pub(crate) struct Loans {
    /// The bytes lent so far from the start of [`Reserve::mappings`].
    pub(super) mapped_bytes: usize,
    /// The lent ranges that the request has unmapped again.
    returned: Ranges,
    program_break: Option<usize>,
    pub(super) highest_break: usize,
}

/// The outcome of a system call that the reserve serves in the kernel's place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Substitute {
    pub result: usize,
    /// Pages to free lazily, if any.
    pub freed: Span,
}

impl Substitute {
    fn giving(result: usize) -> Self {
        let freed = 0..0;
        Self { result, freed }
    }
}

impl Reserve {
    /// Decides whether the reserve serves a call. If not, the kernel does.
    pub fn substitute(&self, call: &Syscall, changes: &mut MappingChanges) -> Option<Substitute> {
        let length = |index| call.word(index).checked_next_multiple_of(PAGE);
        let span = || Some(call.word(0)..call.word(0).checked_add(length(1)?)?);
        match call.sysno()? {
            Sysno::brk => self.move_break(call.word(0), changes),
            Sysno::mmap
                if matches!(call.args, [0, _, _, _, _, 0])
                    && (call.int(2), call.int(3)) == (READ_WRITE, ANONYMOUS) =>
            {
                self.lend_anywhere(length(1)?, changes)
            }
            Sysno::munmap => self.take_back(span()?, changes),
            Sysno::mremap if [0, libc::MREMAP_MAYMOVE as usize].contains(&call.word(3)) => {
                self.resize(span()?, length(2)?, changes)
            }
            _ => None,
        }
    }

    fn move_break(&self, wanted: usize, changes: &mut MappingChanges) -> Option<Substitute> {
        if self.heap.is_empty() || changes.lowest_break.is_some() {
            return None;
        }
        let present = changes.loans.program_break.unwrap_or(self.init_break);
        if wanted == 0 {
            return Some(Substitute::giving(present));
        }
        if !(self.lowest_break..=self.heap.end).contains(&wanted) {
            return None;
        }
        let ends = [wanted.min(present), wanted.max(present)];
        let [low, high] = ends.map(|it| it.next_multiple_of(PAGE));
        if !changes.is_intact(low..high) {
            return None;
        }
        let mut substitute = Substitute::giving(wanted);
        if wanted < present {
            self.zero_what_exists(low..high).ok()?;
            substitute.freed = low.max(self.heap.start)..high;
        }
        let loans = &mut changes.loans;
        (loans.program_break, loans.highest_break) = (Some(wanted), loans.highest_break.max(high));
        Some(substitute)
    }

    /// Lends a new mapping. Returned ranges are reused first, which keeps memory use down.
    fn lend_anywhere(&self, length: usize, changes: &mut MappingChanges) -> Option<Substitute> {
        if length < LENT_MAPPING {
            return None;
        }
        let free = self.free(&changes.loans);
        let mut candidates = free.iter().filter(|it| it.len() >= length);
        let start = candidates
            .find(|it| changes.is_intact(it.start..it.start + length))?
            .start;
        self.lend(start..start + length, &mut changes.loans)?;
        Some(Substitute::giving(start))
    }

    fn resize(&self, old: Span, length: usize, changes: &mut MappingChanges) -> Option<Substitute> {
        let end = old.start.checked_add(length)?;
        if !self.is_lent(&old, changes) {
            return None;
        }
        if end < old.end && length > 0 {
            let freed = self.take_back(end..old.end, changes)?.freed;
            let result = old.start;
            return Some(Substitute { result, freed });
        }
        let more = old.end..end;
        let is_free = self.free(&changes.loans).within(more.clone()).next() == Some(more.clone());
        if !(is_free && changes.is_intact(more.clone())) {
            return None;
        }
        self.lend(more, &mut changes.loans)?;
        Some(Substitute::giving(old.start))
    }

    fn take_back(&self, span: Span, changes: &MappingChanges) -> Option<Substitute> {
        let (result, freed) = (0, span);
        (self.is_lent(&freed, changes)).then_some(Substitute { result, freed })
    }

    /// Makes `span` lendable again. Call it only after its [`Substitute`] has freed the pages, or
    /// the freeing could discard another thread's new writes.
    pub fn note_freed(&self, span: Span, loans: &mut Loans) {
        if self.mappings.contains(&span.start) {
            loans.returned.insert(span);
        }
    }

    fn lend(&self, span: Span, loans: &mut Loans) -> Option<()> {
        for used in loans.returned.within(span.clone()) {
            self.zero_what_exists(used).ok()?;
        }
        loans.mapped_bytes = loans.mapped_bytes.max(span.end - self.mappings.start);
        loans.returned = loans.returned.difference(&Ranges::from_iter([span]));
        Some(())
    }

    fn free(&self, loans: &Loans) -> Ranges {
        let unlent = self.mappings.start + loans.mapped_bytes..self.mappings.end;
        loans.returned.iter().chain([unlent]).collect()
    }

    fn is_lent(&self, span: &Span, changes: &MappingChanges) -> bool {
        let (mapped_bytes, returned) = (changes.loans.mapped_bytes, &changes.loans.returned);
        (span.start.is_multiple_of(PAGE) && !span.is_empty())
            && (self.mappings.start <= span.start && span.end <= self.mappings.start + mapped_bytes)
            && !returned.overlaps(span.clone())
            && changes.is_intact(span.clone())
    }

    /// How many of the pages that were lent the request has not given back.
    pub fn count_kept(&self, borrowed: &Ranges, loans: &Loans) -> usize {
        let program_break = loans.program_break.unwrap_or(self.init_break);
        let above_break = program_break..self.heap.end;
        let free = loans.returned.iter().chain([above_break]);
        borrowed.difference(&free.collect()).page_count()
    }
}
