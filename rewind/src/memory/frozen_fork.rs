//! The checkpoint's memory, held by a frozen copy-on-write fork of the process.
//!
//! The fork costs memory only for pages that the process goes on to write. The pages that recent
//! requests wrote are also cached here, ready to be written back.

use std::collections::HashMap;
use std::fs::File;
use std::io::IoSlice;

use syscalls::Sysno;

use super::regions::Region;
use crate::error::{Result, Step};
use crate::injector::{Injector, int};
use crate::ranges::{Ranges, Span, pieces};
use crate::sys::memory::{MAX_VECTORS, write_vectored};
use crate::{PAGE, Pid, procfs};

/// Bounds the cache, which is in the supervisor and so outside the process's memory limit.
const MAX_CACHED_PAGES: usize = 4096;
const STREAMED_BYTES: usize = 64 * PAGE;
const READ: &str = "read the checkpoint";

pub(super) struct FrozenFork {
    pub pid: Pid,
    memory: File,
    /// The offset in `cache` of each cached page.
    slots: HashMap<usize, usize>,
    cache: Vec<u8>,
}

impl FrozenFork {
    /// Forks the held process. The fork is the supervisor's child, holds no descriptors, and is
    /// hidden from the process by not being dumpable.
    pub fn fork(regions: &[Region], injector: &mut Injector) -> Result<Self> {
        const STEP: &str = "fork a copy of the process";
        let unforked = || regions.iter().filter(|r| r.has("dc") && !r.is_special());
        let mut batch = injector.batch();
        unforked().for_each(|it| batch.advise(STEP, &it.span, libc::MADV_DOFORK));
        injector.run(&batch)?;

        let mut batch = injector.batch();
        let flags = libc::CLONE_PARENT | libc::SIGCHLD;
        batch.call(STEP, Sysno::clone, &[int(flags)]);
        let pid = procfs::or_parse_error(injector.run(&batch)?.spawned)?;
        injector.tracer.freeze(pid)?;
        // The fork's pages count towards the process's memory limit. At that limit the kernel
        // should kill the fork first: the next rewind then fails, but the request finishes.
        std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000").step(STEP)?;

        // Wiping this batch also wipes the fork's copy of the shorter batch that created it.
        let mut batch = injector.batch();
        batch.call(STEP, Sysno::close_range, &[0, int(-1), 0]);
        batch.call(STEP, Sysno::prctl, &[int(libc::PR_SET_DUMPABLE), 0]);
        batch.call(STEP, Sysno::setsid, &[]);
        injector.run_in(pid, &batch)?;

        let mut batch = injector.batch();
        unforked().for_each(|it| batch.advise(STEP, &it.span, libc::MADV_DONTFORK));
        injector.run(&batch)?;
        Ok(Self {
            pid,
            memory: procfs::open_memory(pid)?,
            slots: HashMap::new(),
            cache: Vec::new(),
        })
    }

    /// Writes the checkpoint's contents to writable `pages`, in as few calls as can be.
    pub fn restore(&mut self, pages: &Ranges, target: Pid) -> Result<()> {
        if pages.page_count() > MAX_CACHED_PAGES {
            return self.stream(pages, |span, bytes| {
                write_vectored(target, &[IoSlice::new(bytes)], &[span]).step("restore memory")
            });
        }
        let mut sources: Vec<Span> = Vec::new();
        while !self.look_up(pages, &mut sources) {
            self.load(pages)?;
        }
        // Each source is contiguous in the process too, so the two lists pair up.
        let mut spans = pages.iter();
        let mut rest = 0..0;
        for sources in sources.chunks(MAX_VECTORS) {
            let mut targets: Vec<Span> = Vec::with_capacity(sources.len());
            for source in sources {
                if rest.is_empty() {
                    rest = spans.next().unwrap_or_default();
                }
                let start = rest.start;
                rest.start += source.len();
                match targets.last_mut() {
                    Some(last) if last.end == start => last.end = rest.start,
                    _ => targets.push(start..rest.start),
                }
            }
            let bytes = sources.iter().map(|it| &self.cache[it.clone()]);
            let bytes: Vec<_> = bytes.map(IoSlice::new).collect();
            write_vectored(target, &bytes, &targets).step("restore memory")?;
        }
        Ok(())
    }

    /// Lists where in the cache `pages` are, in order. False if one is missing.
    fn look_up(&self, pages: &Ranges, sources: &mut Vec<Span>) -> bool {
        sources.clear();
        for span in pages.iter() {
            for page in span.clone().step_by(PAGE) {
                let Some(&slot) = self.slots.get(&page) else {
                    return false;
                };
                match sources.last_mut() {
                    Some(last) if page != span.start && last.end == slot => last.end += PAGE,
                    _ => sources.push(slot..slot + PAGE),
                }
            }
        }
        true
    }

    fn load(&mut self, pages: &Ranges) -> Result<()> {
        let missing = pages.pages().filter(|page| !self.slots.contains_key(page));
        let mut missing: Ranges = missing.map(|page| page..page + PAGE).collect();
        if self.slots.len() + missing.page_count() > MAX_CACHED_PAGES {
            self.forget();
            missing = pages.clone();
        }
        for span in missing.iter() {
            let offset = self.cache.len();
            self.cache.resize(offset + span.len(), 0);
            let place = &mut self.cache[offset..];
            procfs::read_at(&self.memory, span.start, place, READ)?;
            self.slots
                .extend(span.step_by(PAGE).zip((offset..).step_by(PAGE)));
        }
        Ok(())
    }

    /// Empties the cache if it is far larger than the `in_use` pages call for.
    pub fn trim(&mut self, in_use: usize) {
        if self.slots.len() > 2 * in_use + 256 {
            self.forget();
        }
    }

    fn forget(&mut self) {
        (self.slots, self.cache) = Default::default();
    }

    /// Passes the checkpoint's contents of `pages` to `sink`, bypassing the cache.
    pub fn stream(
        &self,
        pages: &Ranges,
        mut sink: impl FnMut(Span, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        for piece in pages.iter().flat_map(|span| pieces(span, STREAMED_BYTES)) {
            buffer.resize(piece.len(), 0);
            procfs::read_at(&self.memory, piece.start, &mut buffer, READ)?;
            sink(piece, &buffer)?;
        }
        Ok(())
    }

    /// The subset of `pages` that differs between `memory` and the checkpoint.
    pub fn differing(&self, pages: &Ranges, memory: &File) -> Result<Ranges> {
        let (mut differing, mut current) = (Ranges::default(), Vec::new());
        self.stream(pages, |span, pristine| {
            current.resize(span.len(), 0);
            procfs::read_at(memory, span.start, &mut current, "read memory")?;
            let pairs = current.chunks(PAGE).zip(pristine.chunks(PAGE));
            let pages = span.step_by(PAGE).zip(pairs);
            let changed = pages.filter(|(_, (now, then))| now != then);
            differing.extend(changed.map(|(page, _)| page..page + PAGE));
            Ok(())
        })?;
        Ok(differing)
    }
}
