//! Signal dispositions, and signals that a request left pending.

use syscalls::Sysno;

use crate::error::{Result, Step, irreversible};
use crate::injector::{Batch, Injector, int};
use crate::sys::ptrace::has_queued_signal;
use crate::{Pid, procfs};

/// The kernel's `struct sigaction`.
type Action = [u8; 32];
const MASK_BYTES: usize = 8;
const UNCATCHABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

pub(crate) struct Signals {
    actions: Vec<(i32, Action)>,
}

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

impl Signals {
    pub fn capture(injector: &mut Injector) -> Result<Self> {
        let mut batch = injector.batch();
        let mut places = Vec::new();
        for signal in (1..=64).filter(|&signal| bit(signal) & UNCATCHABLE == 0) {
            let place = batch.data(&Action::default());
            let args = [int(signal), 0, place, MASK_BYTES];
            batch.call("read a signal handler", Sysno::rt_sigaction, &args);
            places.push((signal, place));
        }
        let output = injector.run(&batch)?;
        let read = |(signal, place)| (signal, output.bytes(place));
        let actions = places.into_iter().map(read).collect();
        Ok(Self { actions })
    }

    /// Restores the dispositions of the signals whose bits are in `signals`.
    pub fn restore_handlers(&self, signals: u64, batch: &mut Batch) {
        for (signal, action) in self.actions.iter().filter(|(s, _)| signals & bit(*s) != 0) {
            let args = [int(*signal), batch.data(action), 0, MASK_BYTES];
            batch.call("restore a signal handler", Sysno::rt_sigaction, &args);
        }
    }

    /// Discards every pending signal, once nothing can send another.
    ///
    /// A signal from the kernel always shows in a queue. One that the process `sent` need not, and
    /// may have gone to the frozen fork. Threads that were left asleep have none.
    pub fn discard_pending(
        &self,
        sent: bool,
        threads: impl Iterator<Item = Pid> + Clone,
        frozen_fork: Pid,
        injector: &mut Injector,
    ) -> Result<()> {
        let mut queues = threads
            .clone()
            .filter(|&tid| !injector.tracer.is_asleep(tid))
            .map(|tid| (tid, false))
            .chain([(injector.pid, true)]);
        let suspect = queues.try_fold(sent, |suspect, (tid, shared)| {
            Ok(suspect || has_queued_signal(tid, shared).step("look for pending signals")?)
        })?;
        if !suspect {
            return Ok(());
        }
        let signals = pending(threads)?;
        if signals & UNCATCHABLE != 0 || (sent && pending([frozen_fork].into_iter())? != 0) {
            irreversible!("the request left a signal pending that cannot be withdrawn");
        }
        // Ignoring a signal removes it from the queues of all threads.
        let mut batch = injector.batch();
        let ignore = batch.words(&[libc::SIG_IGN, 0, 0, 0]);
        for signal in (1..=64).filter(|&signal| signals & bit(signal) != 0) {
            let args = [int(signal), ignore, 0, MASK_BYTES];
            batch.call("discard a pending signal", Sysno::rt_sigaction, &args);
        }
        self.restore_handlers(signals, &mut batch);
        injector.run(&batch).map(drop)
    }
}

/// A bit for each signal that is pending for one of the threads or for their process.
pub(crate) fn pending(mut threads: impl Iterator<Item = Pid>) -> Result<u64> {
    threads.try_fold(0, |signals, tid| {
        let status = procfs::read(tid, "status")?;
        let mask = |key| procfs::number(&status, key, 16);
        Ok(signals | mask("SigPnd")? | mask("ShdPnd")?)
    })
}
