//! Finding the pages that were written.

use std::fmt;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use crate::ranges::{Ranges, Span};
use crate::sys::memory::{self as sys, category};
use crate::{PAGE, Pid};

/// Gaps of up to this many bytes are scanned through, which costs less than another `ioctl`.
const BRIDGED_GAP: usize = 128 * PAGE;

/// How written pages are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracker {
    /// The kernel's soft-dirty bits.
    SoftDirty,
    /// Asynchronous userfaultfd write-protection.
    UffdWp,
    /// Comparison of every private page with the checkpoint.
    Compare,
}

impl Tracker {
    /// Every tracker, best first.
    pub const ALL: [Self; 3] = [Self::SoftDirty, Self::UffdWp, Self::Compare];

    /// The best tracker that [works](Self::works).
    pub fn best() -> Self {
        let working = Self::ALL.into_iter().find(|tracker| tracker.works());
        working.unwrap_or(Self::Compare)
    }

    /// Whether the tracker finds a write to the caller's own memory. Only a trial can tell: a
    /// kernel without soft-dirty bits reports every page clean, and no error.
    pub fn works(self) -> bool {
        self == Self::Compare || self.finds_exactly_a_write().unwrap_or(false)
    }

    fn finds_exactly_a_write(self) -> io::Result<bool> {
        #[repr(align(4096))]
        struct Pages([[u8; PAGE]; 2]);
        let mut pages = black_box(Box::new(Pages([[1; PAGE]; 2])));
        let start = pages.0.as_ptr().addr();
        let tracked = Ranges::from_iter(std::iter::once(start..start + 2 * PAGE));
        let own = rustix::process::getpid().as_raw_pid();
        let userfaultfd = (self == Self::UffdWp)
            .then(sys::own_userfaultfd)
            .transpose()?;
        let mut log = WriteLog::start(own, userfaultfd, tracked)?;
        pages.0[1][0] = 2;
        black_box(&mut pages);
        Ok(log.written(None)?.pages().eq([start + PAGE]))
    }
}

impl fmt::Display for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SoftDirty => "soft-dirty",
            Self::UffdWp => "uffd-wp",
            Self::Compare => "compare",
        })
    }
}

/// The kernel's record of which pages were written since it was last cleared.
pub(super) struct WriteLog {
    pagemap: File,
    mechanism: Mechanism,
    tracked: Ranges,
    /// The spans to scan, which cover `tracked` in few calls.
    walks: Vec<Span>,
    /// Whether it takes a fault to make a clean page writable.
    writes_need_fault: bool,
    /// The count of page faults before the last scan, and that scan's result.
    known: Option<(usize, Ranges)>,
}

enum Mechanism {
    SoftDirty { clear_refs: File },
    Userfaultfd(OwnedFd),
}

impl WriteLog {
    /// Tracks through the process's userfaultfd if one is given, and else by soft-dirty bits.
    pub fn start(pid: Pid, userfaultfd: Option<OwnedFd>, tracked: Ranges) -> io::Result<Self> {
        let (mechanism, gap) = match userfaultfd {
            Some(userfaultfd) => {
                sys::enable_async_write_protection(&userfaultfd)?;
                // The kernel skips mappings that are not registered, so one walk serves.
                (Mechanism::Userfaultfd(userfaultfd), usize::MAX)
            }
            None => {
                let path = format!("/proc/{pid}/clear_refs");
                let clear_refs = File::options().write(true).open(path)?;
                (Mechanism::SoftDirty { clear_refs }, BRIDGED_GAP)
            }
        };
        let mut walks: Vec<Span> = Vec::new();
        for span in tracked.iter() {
            match walks.last_mut() {
                Some(walk) if span.start - walk.end <= gap => walk.end = span.end,
                _ => walks.push(span),
            }
        }
        let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
        let mut log = Self {
            writes_need_fault: matches!(mechanism, Mechanism::Userfaultfd(_)) || !may_merge_pages(),
            known: None,
            pagemap,
            mechanism,
            tracked,
            walks,
        };
        log.adopt(&log.tracked)?;
        log.clear()?;
        Ok(log)
    }

    /// Tracks ranges that were mapped afresh. Returns whether the log should be
    /// cleared: until then, a new mapping reads as soft-dirty throughout.
    pub fn adopt(&self, remapped: &Ranges) -> io::Result<bool> {
        let remapped = remapped.intersection(&self.tracked);
        let Mechanism::Userfaultfd(userfaultfd) = &self.mechanism else {
            return Ok(!remapped.is_empty());
        };
        for span in remapped.iter() {
            sys::register_for_write_protection(userfaultfd, span)?;
        }
        Ok(false)
    }

    /// The pages written since the log was cleared.
    ///
    /// A page becomes written only through a fault, by the process or by this thread on its behalf.
    /// So while both counts of faults are unchanged, the last result is reused without a scan.
    /// `faults` is the process's count, or `None` if its mappings changed or another process may
    /// share them.
    pub fn written(&mut self, faults: Option<usize>) -> io::Result<Ranges> {
        let faults = match faults.filter(|_| self.writes_need_fault) {
            Some(faults) => Some(faults.wrapping_add(sys::own_faults()?)),
            None => None,
        };
        let written = match self.known.take() {
            Some((earlier, written)) if faults == Some(earlier) => written,
            _ => self.scan(false)?.intersection(&self.tracked),
        };
        self.known = faults.map(|faults| (faults, written.clone()));
        Ok(written)
    }

    /// Write-protects the pages again, so that each costs a fault when next written.
    pub fn clear(&mut self) -> io::Result<()> {
        self.known = None;
        match &self.mechanism {
            Mechanism::SoftDirty { clear_refs } => (&*clear_refs).write_all(b"4"),
            Mechanism::Userfaultfd(_) => self.scan(true).map(drop),
        }
    }

    fn scan(&self, protect: bool) -> io::Result<Ranges> {
        let categories = match self.mechanism {
            Mechanism::SoftDirty { .. } => category::SOFT_DIRTY,
            Mechanism::Userfaultfd(_) => category::WRITTEN | category::WRITE_PROTECTABLE,
        };
        let mut pages = Ranges::default();
        for walk in &self.walks {
            sys::scan(&self.pagemap, walk.clone(), categories, protect, &mut pages)?;
        }
        Ok(pages)
    }
}

/// Whether the kernel may by itself merge pages into a huge page that is soft-dirty and writable
/// throughout. It never merges pages that userfaultfd protects.
fn may_merge_pages() -> bool {
    let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    !setting.is_ok_and(|choices| choices.contains("[never]"))
}
