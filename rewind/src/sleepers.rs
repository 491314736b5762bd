//! Threads that sleep through requests, and so need not be stopped or restored.
//!
//! An idle worker waits on a futex. It is left in that wait under a tripwire, which
//! stops it before it runs another instruction of its own. If after a request the
//! wire is whole, and the kernel shows it asleep with no signal pending, it is as the
//! checkpoint has it.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::error::{Result, Step};
use crate::threads::Context;
use crate::tracer::Tracer;
use crate::{PAGE, Pid, procfs};

/// Rewinds for which threads that woke go without a tripwire, which costs them two stops.
const RESPITE: u32 = 32;

#[derive(Default)]
pub(crate) struct Sleepers(Vec<Queue>);

/// The waiters on one futex. They are restarted together, since their order in the
/// kernel's queue could spell a message.
#[derive(Default)]
struct Queue {
    /// Each with its `status` file.
    threads: Vec<(Pid, File)>,
    is_wired: bool,
    respite: u32,
}

impl Sleepers {
    /// Leaves out the main thread, which a rewind works through.
    pub fn find(pid: Pid, contexts: &[Context]) -> Result<Self> {
        let mut queues = BTreeMap::<_, Queue>::new();
        for context in contexts.iter().filter(|context| context.tid != pid) {
            if let Some(futex) = context.awaited_futex() {
                let status = procfs::open(pid, &format!("task/{}/status", context.tid))?;
                queues
                    .entry(futex)
                    .or_default()
                    .threads
                    .push((context.tid, status));
            }
        }
        Ok(Self(queues.into_values().collect()))
    }

    /// Stops those that the request may have disturbed. No other task may be running.
    pub fn stop_disturbed(&mut self, tracer: &mut Tracer) -> Result<()> {
        let journal = &tracer.journal;
        // A timer or a limit can still raise a signal after this check.
        let all = journal.moved_waiters
            || journal.process_settings
            || journal.timers
            || journal.resources;
        for queue in self.0.iter_mut().filter(|queue| queue.is_wired) {
            if all || !queue.is_undisturbed(tracer)? {
                (queue.is_wired, queue.respite) = (false, RESPITE);
                tracer.stop_sleepers(queue.threads.iter().map(|(tid, _)| *tid))?;
            }
        }
        Ok(())
    }

    /// Lets the stopped ones go to sleep, once their registers and all memory are restored.
    pub fn put_to_sleep(&mut self, tracer: &mut Tracer) -> Result<()> {
        for queue in self.0.iter_mut().filter(|queue| !queue.is_wired) {
            if queue.respite > 0 {
                queue.respite -= 1;
                continue;
            }
            queue.is_wired = true;
            queue
                .threads
                .iter()
                .try_for_each(|(tid, _)| tracer.put_to_sleep(*tid))?;
        }
        Ok(())
    }
}

impl Queue {
    fn is_undisturbed(&self, tracer: &Tracer) -> Result<bool> {
        for (tid, status) in &self.threads {
            if !(tracer.is_asleep(*tid) && is_at_rest(status)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// One that was woken, but has not yet reached its tripwire, shows as running.
fn is_at_rest(status: &File) -> Result<bool> {
    let mut bytes = [0; PAGE];
    let length = status
        .read_at(&mut bytes, 0)
        .step("check on a sleeping thread")?;
    let status = String::from_utf8_lossy(&bytes[..length]);
    Ok(procfs::field(&status, "State") == Some("S (sleeping)")
        && procfs::number(&status, "SigPnd", 16).is_ok_and(|signals| signals == 0))
}
