//! Threads that sleep through requests, and so need not be stopped or restored.
//!
//! An idle worker waits on a futex. It is left in that wait under `PTRACE_SYSCALL`, which stops it
//! as soon as the wait returns. If after a request it has not stopped, and the kernel shows it
//! asleep with no signal pending, it is unchanged since the checkpoint.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::error::{Result, Step};
use crate::threads::Context;
use crate::tracer::Tracer;
use crate::{PAGE, Pid, procfs};

/// For this many rewinds, threads that woke are not left asleep, as each waking costs two stops.
const BACKOFF_REWINDS: u32 = 32;

#[derive(Default)]
pub(crate) struct Sleepers(Vec<Queue>);

/// The waiters on one futex. They are restarted together, since their order in the kernel's queue
/// could carry data to the next request.
#[derive(Default)]
struct Queue {
    /// Each thread's id and its `status` file.
    threads: Vec<(Pid, File)>,
    is_left_asleep: bool,
    backoff: u32,
}

impl Sleepers {
    /// Finds the threads that wait on a futex, except the main one, which runs the injected calls.
    pub fn find(pid: Pid, contexts: &[Context]) -> Result<Self> {
        let mut queues = BTreeMap::<_, Queue>::new();
        for context in contexts.iter().filter(|context| context.tid != pid) {
            if let Some(futex) = context.awaited_futex() {
                let status = procfs::open(pid, &format!("task/{}/status", context.tid))?;
                let queue = queues.entry(futex).or_default();
                queue.threads.push((context.tid, status));
            }
        }
        Ok(Self(queues.into_values().collect()))
    }

    /// Stops the sleepers that the request may have disturbed. No other task may be running.
    pub fn stop_disturbed(&mut self, tracer: &mut Tracer) -> Result<()> {
        let journal = &tracer.journal;
        // A timer or a limit can still raise a signal after this check.
        let all = journal.moved_waiters
            || journal.process_settings
            || journal.timers
            || journal.resources;
        for queue in self.0.iter_mut().filter(|queue| queue.is_left_asleep) {
            if all || !queue.is_undisturbed(tracer)? {
                (queue.is_left_asleep, queue.backoff) = (false, BACKOFF_REWINDS);
                tracer.stop_sleepers(queue.threads.iter().map(|(tid, _)| *tid))?;
            }
        }
        Ok(())
    }

    /// Puts the stopped sleepers back to sleep, once their registers and all memory are restored.
    pub fn put_to_sleep(&mut self, tracer: &mut Tracer) -> Result<()> {
        for queue in self.0.iter_mut().filter(|queue| !queue.is_left_asleep) {
            if queue.backoff > 0 {
                queue.backoff -= 1;
                continue;
            }
            queue.is_left_asleep = true;
            for (tid, _) in &queue.threads {
                tracer.put_to_sleep(*tid)?;
            }
        }
        Ok(())
    }
}

impl Queue {
    fn is_undisturbed(&self, tracer: &Tracer) -> Result<bool> {
        for (tid, status) in &self.threads {
            if !(tracer.is_asleep(*tid) && is_idle(status)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether a thread sleeps with no signal pending. A woken one shows as running until it stops.
fn is_idle(status: &File) -> Result<bool> {
    let mut bytes = [0; PAGE];
    let read = status.read_at(&mut bytes, 0);
    let length = read.step("check on a sleeping thread")?;
    let status = String::from_utf8_lossy(&bytes[..length]);
    Ok(procfs::field(&status, "State") == Some("S (sleeping)")
        && procfs::number(&status, "SigPnd", 16).is_ok_and(|signals| signals == 0))
}
