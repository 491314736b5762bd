//! Holds a function to its memory, which does not include its files in `/tmp`.
//!
//! The kernel charges both to one cgroup. So the cgroup's hard limit is their sum, and the agent
//! ends a process when the function's own part passes its limit. Version 2 of cgroups slows the
//! function at that point, and wakes the agent. With version 1 the agent looks at intervals.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use fcfaas_protocol::FunctionSpec;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::cgroup::Cgroup;
use super::peak::MemoryPeak;
use super::processes::{signal_all, thread_states};
use crate::error::Result;

/// About the fastest that one thread fills new memory.
const BYTES_PER_MICROSECOND: u64 = 2048;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct MemoryLimit {
    pub peak: MemoryPeak,
    pub mib: u32,
    cgroup: Cgroup,
    exempt_mib: u32,
    tmp_mib: u32,
    tmp: Option<File>,
    /// The use of `/tmp` at the last check, and the most seen since the last rewind.
    tmp_bytes: u64,
    most_tmp_bytes: u64,
    /// Polls as urgent when the cgroup reaches its soft limit. `None` with version 1.
    events: Option<File>,
    stat: File,
    next_check: Instant,
    /// The process that the agent last ended for want of memory.
    victim: Option<Pid>,
}

impl MemoryLimit {
    pub(super) fn set(cgroup: &Cgroup, spec: &FunctionSpec) -> Result<Self> {
        let mut limit = Self {
            peak: cgroup.memory_peak(),
            mib: spec.memory_mib,
            cgroup: cgroup.clone(),
            exempt_mib: 0,
            tmp_mib: spec.tmp_mib,
            tmp: None,
            tmp_bytes: 0,
            most_tmp_bytes: 0,
            events: cgroup.memory_events(),
            stat: cgroup.memory_stat()?,
            next_check: Instant::now(),
            victim: None,
        };
        limit.exempt(0).map(|()| limit)
    }

    /// Opens the `/tmp` of a process that has entered the sandbox.
    pub(super) fn find_tmp(&mut self, pid: u32) {
        self.tmp = File::open(format!("/proc/{pid}/root/tmp")).ok();
    }

    /// Raises the limit to `mib` above the function's own.
    pub fn exempt(&mut self, mib: u32) -> Result<()> {
        self.exempt_mib = mib;
        self.cgroup.limit_memory(self.hard_limit_mib())?;
        self.cgroup.slow_above(self.allowed_bytes())
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        self.events
            .as_ref()
            .map(|it| PollFd::new(it, PollFlags::PRI))
    }

    /// When to call [`Self::enforce_if_due`], if no descriptor will say so.
    pub fn next_check(&self) -> Option<Instant> {
        self.events.is_none().then_some(self.next_check)
    }

    pub fn enforce_if_due(&mut self, is_signalled: bool) -> Result<()> {
        if !is_signalled && self.next_check().is_none_or(|it| Instant::now() < it) {
            return Ok(());
        }
        // A read rearms the descriptor.
        self.events
            .iter()
            .for_each(|it| drop(it.read_at(&mut [0; 256], 0)));
        // A file that is written or deleted between the readings must not count as memory.
        let (tmp_before, used) = (self.tmp_used_bytes(), self.unreclaimable_bytes());
        self.allow_tmp(tmp_before.max(self.tmp_used_bytes()))?;
        let left = self.allowed_bytes().checked_sub(used);
        let interval = Duration::from_micros(left.unwrap_or(0) / BYTES_PER_MICROSECOND);
        self.next_check = Instant::now() + interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        left.map_or_else(|| self.end_a_process(), |_| Ok(()))
    }

    /// Takes back the allowance for files that have since been deleted.
    pub fn follow_tmp(&mut self) -> Result<()> {
        match self.tmp_bytes {
            0 => Ok(()),
            _ => self.allow_tmp(self.tmp_used_bytes()),
        }
    }

    /// Whether a process of the sandbox has been ended for want of memory.
    pub fn has_run_out(&self) -> bool {
        self.victim.is_some() || self.cgroup.ran_out_of_memory()
    }

    /// The function's peak memory. It equals the limit only if the function passed the limit.
    pub fn most_used_mib(&self) -> u32 {
        let tmp_mib = u32::try_from(self.most_tmp_bytes >> 20).unwrap_or(u32::MAX);
        let peak_mib = self.peak.mib();
        // With a full `/tmp`, the kernel may end the function before the agent has looked.
        let hit_the_hard_limit =
            peak_mib >= self.hard_limit_mib() && self.cgroup.ran_out_of_memory();
        match self.victim.is_some() || hit_the_hard_limit {
            true => self.mib,
            false => (peak_mib.saturating_sub(tmp_mib)).min(self.mib.saturating_sub(1)),
        }
    }

    pub fn rewind(&mut self) {
        (self.most_tmp_bytes, self.victim) = (0, None);
        self.peak.rewind();
    }

    fn allow_tmp(&mut self, bytes: u64) -> Result<()> {
        self.most_tmp_bytes = self.most_tmp_bytes.max(bytes);
        match std::mem::replace(&mut self.tmp_bytes, bytes) == bytes {
            true => Ok(()),
            false => self.cgroup.slow_above(self.allowed_bytes()),
        }
    }

    fn hard_limit_mib(&self) -> u32 {
        (self.mib + self.exempt_mib).saturating_add(self.tmp_mib)
    }

    fn allowed_bytes(&self) -> u64 {
        (u64::from(self.mib + self.exempt_mib) << 20) + self.tmp_bytes
    }

    /// The memory in use, less the page cache that the kernel can drop.
    fn unreclaimable_bytes(&self) -> u64 {
        // Anonymous memory is `anon` in version 2, and `rss` in version 1. All are near the top.
        const COUNTED: [&str; 4] = ["anon", "rss", "shmem", "pagetables"];
        let mut top = [0; 1024];
        let length = self.stat.read_at(&mut top, 0).unwrap_or(0);
        let lines = str::from_utf8(&top[..length]).unwrap_or_default().lines();
        let counted = lines
            .filter_map(|it| it.split_once(' '))
            .filter(|(name, _)| COUNTED.contains(name));
        counted
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum()
    }

    fn tmp_used_bytes(&self) -> u64 {
        let usage = self
            .tmp
            .as_ref()
            .and_then(|it| rustix::fs::fstatvfs(it).ok());
        usage.map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize)
    }

    /// Ends the process that the kernel would choose, once the last victim has freed its memory.
    fn end_a_process(&mut self) -> Result<()> {
        let is_alive = |pid| thread_states(pid).any(|state| !"ZX".contains(state));
        if self.victim.is_some_and(is_alive) {
            return Ok(());
        }
        let score = |pid: &Pid| {
            let text = fs::read_to_string(format!("/proc/{pid}/oom_score")).ok()?;
            Some((text.trim().parse::<u32>().ok()?, super::anonymous_kib(pid)))
        };
        self.victim = self.cgroup.processes()?.into_iter().max_by_key(score);
        signal_all(self.victim.as_slice(), Signal::KILL)
    }
}
