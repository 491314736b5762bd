//! The contents and the shape of the address space.

mod copies;
mod groundhog;
mod hot_set;
mod layout;

mod frozen_fork;
pub(crate) mod regions;
mod reserve;
mod tracker;
mod usage;

use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};

use syscalls::Sysno;

use self::copies::Copies;
use self::frozen_fork::FrozenFork;
use self::hot_set::HotSet;
use self::layout::Layout;
use self::regions::{Region, select};
pub use self::tracker::Tracker;
use self::tracker::WriteLog;
use self::usage::StatFile;
use crate::error::{Result, Step, irreversible};
use crate::injector::{Batch, CallIndex, Injector, Output};
use crate::journal::Journal;
use crate::mappings::{MappingChanges, Reserve};
use crate::ranges::Ranges;
use crate::sys::memory::USERFAULTFD_FLAGS;
use crate::{PAGE, Pid, descriptors, procfs};

/// A written run of this many bytes, in memory that init never touched, is given back to the
/// kernel. A shorter one is zeroed in place, which spares the next request its faults.
const DISCARDED_RUN: usize = 512 * PAGE;

/// How much of the process a rewind examines. Both methods restore the same state.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Examines only the state that the request can have changed.
    #[default]
    Selective,
    /// Every thread, mapping and page, as in the Groundhog paper: a baseline.
    Groundhog,
}

pub(crate) struct Memory {
    pid: Pid,
    memory: File,
    pagemap: File,
    stat: StatFile,
    tracker: Tracker,
    method: Method,
    layout: Layout,
    /// The private, writable ranges. Only they and the reserve change without a noticed call.
    tracked: Ranges,
    /// The pages that held private contents at the checkpoint.
    private_pages: Ranges,
    pub reserve: Option<Reserve>,
    frozen_fork: FrozenFork,
    copies: Copies,
    /// `None` when pages are compared instead.
    log: Option<WriteLog>,
    hot_set: HotSet,
}

/// The work that remains once the batch that repairs the layout has run.
pub(crate) struct Plan {
    written: Ranges,
    emptied: Ranges,
    /// The pages that the reserve lent, and that hold data.
    borrowed: Ranges,
    changes: MappingChanges,
    /// The query of the program break, if the layout needed repair.
    break_query: Option<CallIndex>,
    /// The resident pages at the end of the request.
    resident_pages: usize,
}

impl Memory {
    pub fn capture(
        tracker: Tracker,
        method: Method,
        scratch_devices: &[u64],
        injector: &mut Injector,
    ) -> Result<Self> {
        let pid = injector.pid;
        let stat = StatFile::open(pid)?;
        layout::prevent_merging(&regions::read(pid)?, injector)?;
        let reserve = (method != Method::Groundhog && tracker != Tracker::Compare)
            .then(|| Reserve::map(stat.heap_start()?, injector))
            .transpose()?;
        let regions = regions::read(pid)?;
        let (memory, pagemap) = (procfs::open_memory(pid)?, procfs::open(pid, "pagemap")?);
        let private_pages = regions::private_pages(&pagemap, &regions)?;
        let copies = Copies::capture(&regions, &private_pages, scratch_devices, &memory)?;
        let frozen_fork = FrozenFork::fork(&regions, injector)?;
        let tracked = select(&regions, |r| {
            r.is_writable() && !r.is_shared() && !r.is_wiped()
        });
        let tracked = tracked.difference(&reserve.as_ref().map(Reserve::spans).unwrap_or_default());
        let userfaultfd = (tracker == Tracker::UffdWp)
            .then(|| userfaultfd(injector))
            .transpose()?;
        let log = (tracker != Tracker::Compare)
            .then(|| WriteLog::start(pid, userfaultfd, tracked.clone()));
        copies.restore(&memory)?;
        Ok(Self {
            pid,
            memory,
            pagemap,
            layout: Layout::capture(regions, stat.heap_start()?, injector)?,
            stat,
            tracker,
            method,
            tracked,
            private_pages,
            reserve,
            frozen_fork,
            copies,
            log: log.transpose().step("track writes")?,
            hot_set: HotSet::default(),
        })
    }

    pub fn frozen_fork(&self) -> Pid {
        self.frozen_fork.pid
    }

    pub fn mapped(&self) -> &Ranges {
        &self.layout.mapped
    }

    /// Finds what the request wrote, and adds the repair of the layout to `batch`.
    pub fn plan(&mut self, journal: &mut Journal, batch: &mut Batch) -> Result<Plan> {
        let mut changes = std::mem::take(&mut journal.mappings);
        let borrowed = self.reserve.as_ref().map(|it| it.survey(&mut changes));
        let borrowed = borrowed.transpose()?.unwrap_or_default();
        self.layout.complete(&mut changes);
        let usage = self.stat.read()?;
        let survey = (self.method == Method::Groundhog && self.log.is_some())
            .then(|| groundhog::survey(self.pid, &self.pagemap, self.tracker, &self.layout.regions))
            .transpose()?;
        let has_same_layout = self.layout.has_same_size(usage)
            && survey.as_ref().is_none_or(|survey| survey.has_same_layout);
        let (mut emptied, mut break_query) = (Ranges::default(), None);
        if changes.any || !has_same_layout {
            emptied = self.layout.repair(&changes, batch)?;
            break_query = Some(batch.attempt(Sysno::brk, &[0]));
        }
        // A child process may share this memory, and its faults are not counted here.
        let faults = (break_query.is_none() && !journal.child_processes).then_some(usage.faults);
        let written = match (survey, &mut self.log) {
            (Some(survey), _) => survey
                .written
                .intersection(&self.tracked)
                .difference(&emptied),
            (None, Some(log)) => log
                .written(faults)
                .step("find written pages")?
                .difference(&emptied),
            (None, None) => {
                let intact = self.tracked.difference(&emptied);
                let candidates = regions::private_pages_in(&self.pagemap, &intact)?;
                self.frozen_fork.differing(&candidates, &self.memory)?
            }
        };
        for run in written.difference(&self.private_pages).iter() {
            if run.len() >= DISCARDED_RUN {
                batch.advise("discard pages", &run, libc::MADV_DONTNEED);
                emptied.insert(run);
            }
        }
        Ok(Plan {
            written,
            borrowed,
            emptied,
            changes,
            break_query,
            resident_pages: usage.resident_pages,
        })
    }

    /// Writes the checkpoint's contents back, and returns the numbers of pages written and freed.
    /// `spare_fd` is above every descriptor that the process has open.
    pub fn restore(
        &mut self,
        mut plan: Plan,
        repair: &Output,
        spare_fd: RawFd,
        injector: &mut Injector,
    ) -> Result<(usize, usize)> {
        let (replaced, reprotected) = (&plan.changes.replaced, &plan.changes.reprotected);
        let mut must_clear = self.method == Method::Groundhog;
        if !(replaced.is_empty() && reprotected.is_empty()) {
            // A new piece merges with its old neighbours only once it is tracked as they are.
            let anonymous = select(&self.layout.regions, Region::is_anonymous);
            must_clear |= self.adopt(&replaced.intersection(&anonymous))?;
            let fork = self.frozen_fork.pid;
            let rebuilt = self.layout.rebuild(replaced, fork, spare_fd, injector)?;
            must_clear |= self.adopt(&rebuilt)?;
            plan.emptied.extend(rebuilt.iter());
        }
        if let Some(query) = plan.break_query
            && (repair.result(query).ok() != Some(self.layout.program_break())
                || !self.layout.has_same_size(self.stat.read()?))
        {
            irreversible!("the request changed its address space beyond repair");
        }

        let mut writable = plan.written.difference(&plan.emptied);
        let refill = plan.emptied.intersection(&self.private_pages);
        writable.extend(refill.intersection(&self.tracked).iter());
        self.frozen_fork.restore(&writable, self.pid)?;
        let protected = refill.difference(&self.tracked);
        self.frozen_fork.stream(&protected, |span, bytes| {
            procfs::write_at(&self.memory, span.start, bytes, "restore read-only memory")
        })?;
        let mut discarded_pages = 0;
        if let Some(reserve) = &self.reserve {
            let borrowed = plan.borrowed.difference(&plan.emptied);
            reserve.wipe(&borrowed, injector)?;
            discarded_pages = reserve.count_kept(&borrowed, &plan.changes.loans);
        }
        let copied = self.copies.restore(&self.memory)?;

        if plan.break_query.is_some() || !plan.emptied.is_empty() {
            let remaining = self.stat.read()?.resident_pages;
            discarded_pages += plan.resident_pages.saturating_sub(remaining);
        }

        let hot_pages = writable.page_count();
        self.frozen_fork.trim(hot_pages);
        if let Some(log) = &mut self.log
            && (self.hot_set.is_stale(hot_pages) || must_clear)
        {
            log.clear().step("track writes")?;
            self.hot_set.empty();
        }
        Ok((hot_pages + protected.page_count() + copied, discarded_pages))
    }

    /// Tracks new mappings, and says whether the log must be cleared for that.
    fn adopt(&self, remapped: &Ranges) -> Result<bool> {
        let adopted = self.log.as_ref().map(|log| log.adopt(remapped));
        adopted.unwrap_or(Ok(false)).step("track writes")
    }

    /// Compares the mappings and every private page with the checkpoint, trusting
    /// neither the tracker nor the journal.
    pub fn verify(&self) -> Result<()> {
        let regions = regions::read(self.pid)?;
        for region in regions.iter().chain(&self.layout.regions) {
            let kind = |r: &Region| (r.protection, r.file, r.is_shared());
            let alike = |all| select(all, |other| kind(other) == kind(region));
            let start = region.span.start;
            let is_new_boundary = !self.layout.regions.iter().any(|it| it.span.start == start);
            if is_new_boundary || alike(&regions) != alike(&self.layout.regions) {
                irreversible!("the mapping of {} at {start:#x} differs", region.describe());
            }
        }
        let mut pages = regions::private_pages(&self.pagemap, &regions)?;
        pages.extend(self.private_pages.iter());
        let pages = pages.difference(&self.copies.covered);
        let differing = self.frozen_fork.differing(&pages, &self.memory)?;
        if let Some(page) = differing.pages().next() {
            irreversible!("the page at {page:#x} differs from the checkpoint");
        }
        if self.copies.restore(&self.memory)? > 0 {
            irreversible!("shared memory differs from the checkpoint");
        }
        Ok(())
    }
}

/// Makes the process create a userfaultfd, which serves only its creator's memory, and takes it.
fn userfaultfd(injector: &mut Injector) -> Result<OwnedFd> {
    const STEP: &str = "create a userfaultfd";
    let mut batch = injector.batch();
    let create = batch.attempt(Sysno::userfaultfd, &[USERFAULTFD_FLAGS]);
    let number = injector.run(&batch)?.result(create).step(STEP)?;
    let theirs = procfs::or_parse_error(number.try_into().ok())?;
    let ours = descriptors::duplicate(injector.pid, theirs);
    let mut batch = injector.batch();
    batch.call(STEP, Sysno::close, &[number]);
    injector.run(&batch)?;
    ours
}
