//! Handles each kind of stop, and records it in the journal.

use std::io;

use syscalls::Sysno;

use super::{RESTART_BLOCK, Role, State, Task, Tracer, ignore_killed, release};
use crate::Pid;
use crate::error::{Error, Result};
use crate::sys::ptrace::{self, Resume, Stop};

/// The calls that ask for a restart with [`RESTART_BLOCK`]. Other calls, such as `lseek`, can be
/// made to return that number as an ordinary result.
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
                Some(Role::FrozenFork) => self
                    .journal
                    .taint("the checkpoint's copy of memory was killed, probably for lack of memory; raise --memory"),
                Some(Role::Kept { .. }) => self.journal.taint("a thread from init was killed"),
                _ => {}
            }
            return Ok(());
        }
        self.task_mut(tid).state = State::Held(0);
        match stop {
            Stop::Seccomp => ignore_killed(self.on_syscall(tid))?,
            Stop::Signal(signal) => self.on_signal(tid, signal),
            Stop::Interrupted => self.note_interruption(tid),
            Stop::Exec => ignore_killed(self.on_exec(tid))?,
            Stop::JobControl => {
                if self.task_mut(tid).role != Role::Process {
                    self.journal.taint("the request stopped its own process");
                }
                self.task_mut(tid).state = State::Blocked;
                return ignore_killed(ptrace::resume(tid, Resume::Listening));
            }
            Stop::Spawned { waits_for_child } => {
                if let Ok(child) = ptrace::event_task(tid) {
                    self.admit_child(child)?;
                }
                if waits_for_child {
                    self.task_mut(tid).state = State::Blocked;
                    return ignore_killed(ptrace::resume(tid, Resume::With(0)));
                }
            }
            Stop::SyscallBoundary => ignore_killed(self.finish_substitute(tid))?,
            Stop::VforkDone | Stop::Ended(_) => {}
        }
        match (self.holding, stop) {
            // The task is inside a call, whose return would overwrite any registers that are set.
            (true, Stop::Spawned { .. } | Stop::VforkDone) => self.run_to_next_stop(tid, 0),
            (true, _) => Ok(()),
            (false, _) => release(tid, self.task_mut(tid)),
        }
    }

    fn admit_child(&mut self, child: Pid) -> Result<()> {
        if !ptrace::is_waitable(child) {
            self.journal.child_processes = true;
            return Ok(());
        }
        let holding = self.holding;
        let task = self.task_mut(child);
        task.stays_held = false;
        if holding {
            Ok(())
        } else {
            release(child, task)
        }
    }

    fn on_signal(&mut self, tid: Pid, signal: i32) {
        self.note_interruption(tid);
        let task = self.task_mut(tid);
        task.state = State::Held(signal);
        // Delivery applies `SA_RESETHAND` and `SS_AUTODISARM`.
        if matches!(task.role, Role::Kept { .. }) {
            self.journal.thread_settings.insert(tid);
        }
        self.journal.note_handler(signal);
    }

    fn note_interruption(&mut self, tid: Pid) {
        let sleeping = ptrace::registers(tid).is_ok_and(|registers| {
            let is_sleep = SLEEPS.iter().any(|&it| it as u64 == registers.orig_rax);
            is_sleep && registers.rax.cast_signed() == RESTART_BLOCK
        });
        self.task_mut(tid).may_restart |= sleeping;
    }

    fn on_exec(&mut self, tid: Pid) -> io::Result<()> {
        if tid == self.pid {
            // This cause replaces any earlier one, as the exec is what killed the other threads.
            self.journal.taint = Some("the request replaced its process (execve)".to_owned());
            self.watchlist.reserve = None;
        }
        // A thread that calls exec takes over its leader's id.
        let former = ptrace::event_task(tid)?;
        if former != tid {
            self.tasks.remove(&former);
        }
        let task = self.task_mut(tid);
        *task = Task::new(task.role, State::Held(0));
        Ok(())
    }
}
