//! Moves the deadlines of the checkpoint's sleeping threads forward at each resume.
//!
//! A rewind puts a thread back to sleep, but the clock goes on. A relative sleep starts afresh by
//! itself. A sleep until an absolute time would be overdue in every request, so it gets back the
//! time that it had left, as it would in a fresh clone.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::error::{Result, Step};
use crate::sys::ptrace;
use crate::{Pid, procfs};

const STEP: &str = "postpone a sleep";

pub(crate) struct Deadlines {
    memory: File,
    sleeps: Vec<Sleep>,
}

struct Sleep {
    /// The address of the `timespec` that holds the deadline.
    address: u64,
    clock: ClockId,
    remaining: Timespec,
}

impl Deadlines {
    /// Finds the threads that the checkpoint interrupted in a sleep until an absolute time. Their
    /// registers must be as the interruption left them.
    pub fn capture(pid: Pid, threads: &[Pid]) -> Result<Self> {
        let memory = procfs::open_memory(pid)?;
        let mut sleeps = Vec::new();
        for &tid in threads {
            let Some((clock, address)) = deadline_of(&ptrace::registers(tid).step(STEP)?) else {
                continue;
            };
            let mut words = [[0; 8]; 2];
            let read = memory.read_exact_at(words.as_flattened_mut(), address);
            if read.is_err() {
                continue;
            }
            let [tv_sec, tv_nsec] = words.map(i64::from_ne_bytes);
            let is_valid = tv_sec >= 0 && (0..1_000_000_000).contains(&tv_nsec);
            let deadline = is_valid.then_some(Timespec { tv_sec, tv_nsec });
            if let Some(remaining) = deadline.and_then(|end| end.checked_sub(clock_gettime(clock)))
            {
                sleeps.push(Sleep {
                    address,
                    clock,
                    remaining,
                });
            }
        }
        Ok(Self { memory, sleeps })
    }

    /// Rewrites each deadline. Call it as the process resumes from the checkpoint.
    pub fn postpone(&self) -> Result<()> {
        for sleep in &self.sleeps {
            if let Some(end) = clock_gettime(sleep.clock).checked_add(sleep.remaining) {
                let words = [end.tv_sec, end.tv_nsec].map(i64::to_ne_bytes);
                let bytes = words.as_flattened();
                self.memory.write_all_at(bytes, sleep.address).step(STEP)?;
            }
        }
        Ok(())
    }
}

fn deadline_of(call: &ptrace::Registers) -> Option<(ClockId, u64)> {
    let has = |word: u64, flag: i32| word & u64::from(flag.cast_unsigned()) != 0;
    // An interrupted call has an error code in `rax`. Any other has already ended.
    if call.rax.cast_signed() >= 0 {
        return None;
    }
    match call.orig_rax.cast_signed() {
        libc::SYS_futex if call.rsi & 0x7f == libc::FUTEX_WAIT_BITSET as u64 => {
            match has(call.rsi, libc::FUTEX_CLOCK_REALTIME) {
                true => Some((ClockId::Realtime, call.r10)),
                false => Some((ClockId::Monotonic, call.r10)),
            }
        }
        libc::SYS_clock_nanosleep if has(call.rsi, libc::TIMER_ABSTIME) => {
            let clock = match i32::try_from(call.rdi).ok()? {
                libc::CLOCK_REALTIME => ClockId::Realtime,
                libc::CLOCK_MONOTONIC => ClockId::Monotonic,
                libc::CLOCK_BOOTTIME => ClockId::Boottime,
                _ => return None,
            };
            Some((clock, call.rdx))
        }
        _ => None,
    }
}
