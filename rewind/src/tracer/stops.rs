//! The answer to each kind of stop, and what the journal learns from it.

use std::io;

use syscalls::Sysno;

use super::{RESTART_BLOCK, Role, State, Task, Tracer, alive, release};
use crate::Pid;
use crate::error::{Error, Result};
use crate::sys::ptrace::{self, Resume, Stop};

/// The calls that ask for a restart with [`RESTART_BLOCK`]. Another, such as `lseek`, can be
/// made to return that number.
const SLEEPS: [Sysno; 4] = [
    Sysno::nanosleep,
    Sysno::clock_nanosleep,
    Sysno::poll,
    Sysno::futex,
];

impl Tracer {
    pub(super) fn dispatch(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        if let Stop::Ended(status) = stop {
            match self.tasks.remove(&tid).map(|task| task.role) {
                _ if tid == self.pid => return Err(Error::Ended(status)),
                Some(Role::Twin) => self
                    .journal
                    .taint("the checkpoint's copy of memory was killed"),
                Some(Role::Kept { .. }) => self.journal.taint("a thread from init was killed"),
                _ => {}
            }
            return Ok(());
        }
        self.enlist(tid).state = State::Held(0);
        match stop {
            Stop::Seccomp => alive(self.on_syscall(tid))?,
            Stop::Signal(signal) => self.on_signal(tid, signal),
            Stop::Interrupted => self.note_interruption(tid),
            Stop::Exec => alive(self.on_exec(tid))?,
            Stop::JobControl => {
                if self.enlist(tid).role != Role::Process {
                    self.journal.taint("the request stopped its own process");
                }
                self.enlist(tid).state = State::Blocked;
                return alive(ptrace::resume(tid, Resume::Listening));
            }
            Stop::Spawned { waits_for_child } => {
                if let Ok(child) = ptrace::event_task(tid) {
                    self.announce(child)?;
                }
                if waits_for_child {
                    self.enlist(tid).state = State::Blocked;
                    return alive(ptrace::resume(tid, Resume::With(0)));
                }
            }
            Stop::SyscallBoundary => alive(self.finish_substitute(tid))?,
            Stop::VforkDone | Stop::Ended(_) => {}
        }
        match (self.holding, stop) {
            // Inside a call, whose return would overwrite registers that we set.
            (true, Stop::Spawned { .. } | Stop::VforkDone) => self.run_to_next_stop(tid, 0),
            (true, _) => Ok(()),
            (false, _) => release(tid, self.enlist(tid)),
        }
    }

    fn announce(&mut self, child: Pid) -> Result<()> {
        if !ptrace::is_waitable(child) {
            self.journal.child_processes = true;
            return Ok(());
        }
        let holding = self.holding;
        let task = self.enlist(child);
        task.dormant = false;
        if holding {
            Ok(())
        } else {
            release(child, task)
        }
    }

    fn on_signal(&mut self, tid: Pid, signal: i32) {
        self.note_interruption(tid);
        let task = self.enlist(tid);
        task.state = State::Held(signal);
        // Delivery applies `SA_RESETHAND` and `SS_AUTODISARM`.
        if matches!(task.role, Role::Kept { .. }) {
            self.journal.thread_settings.insert(tid);
        }
        self.journal.note_handler(signal);
    }

    fn note_interruption(&mut self, tid: Pid) {
        let sleeping = ptrace::registers(tid).is_ok_and(|registers| {
            SLEEPS
                .iter()
                .any(|&sleep| sleep as u64 == registers.orig_rax)
                && registers.rax.cast_signed() == RESTART_BLOCK
        });
        self.enlist(tid).may_restart |= sleeping;
    }

    fn on_exec(&mut self, tid: Pid) -> io::Result<()> {
        if tid == self.pid {
            // This outranks the deaths of the other threads, which it caused.
            self.journal.taint = Some("the request replaced its process (execve)".to_owned());
            self.watchlist.reserve = None;
        }
        // A thread that calls exec takes over its leader's id.
        let former = ptrace::event_task(tid)?;
        if former != tid {
            self.tasks.remove(&former);
        }
        let task = self.enlist(tid);
        *task = Task::new(task.role, State::Held(0));
        Ok(())
    }
}
