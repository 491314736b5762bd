//! Handles a system call that the filter stopped, by recording, failing or replacing it.

use std::io::{self, IoSlice};

use syscalls::Sysno;

use super::{Altered, NO_SYSCALL, Role, State, Task, Tracer};
use crate::Pid;
use crate::journal::Caller;
use crate::mappings::Substitute;
use crate::policy::{Class, Effect, Syscall};
use crate::sys::memory::{may_share_memory, write_vectored};
use crate::sys::ptrace::{self, Registers, Resume};

impl Tracer {
    pub(super) fn on_syscall(&mut self, tid: Pid) -> io::Result<()> {
        let r = ptrace::registers(tid)?;
        let call = Syscall {
            number: r.orig_rax,
            args: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
        };
        let class = call.class(&self.watchlist.fds);
        let &mut Task {
            role, may_restart, ..
        } = self.task_mut(tid);
        let caller = Caller {
            tid,
            kept: matches!(role, Role::Kept { .. }),
            thread: role != Role::Process,
            shares_memory: role != Role::Process || may_share_memory(self.pid, tid),
            // The second task is the frozen fork, which never runs.
            alone: self.tasks.len() <= 2,
        };
        if caller.thread
            && let Some(reserve) = &self.watchlist.reserve
            && let Some(substitute) = reserve.substitute(&call, &mut self.journal.mappings)
        {
            return self.start_substitute(tid, r, substitute);
        }
        if caller.thread
            && class == Class::Noticed(Effect::Message)
            && let Some(redirected) = self.redirect_message(tid, r)
        {
            return ptrace::set_registers(tid, &redirected);
        }
        self.journal.record(&call, class, caller, &self.watchlist);
        match (class, role) {
            (Class::Refused, _) => fail_call(tid, r, libc::ENOSYS),
            // `restart_syscall` would resume, and so reveal, a sleep of an earlier request.
            (Class::Noticed(Effect::Restart), Role::Kept { .. }) if !may_restart => {
                fail_call(tid, r, libc::EINTR)
            }
            (Class::Noticed(Effect::VectorPermission), _) if caller.thread => {
                let granted = self.watchlist.vector_permissions;
                match call.args[1] < 64 && granted >> call.args[1] & 1 == 1 {
                    true => skip_call(tid, r, 0),
                    false => fail_call(tid, r, libc::EOPNOTSUPP),
                }
            }
            (Class::Noticed(Effect::Exit), Role::Kept { exit_futex }) => {
                self.simulate_exit(tid, r, exit_futex)
            }
            (Class::Noticed(Effect::Exit), _) => {
                self.task_mut(tid).exiting = true;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Points a `sendmsg` at a copy of its header. Returns `None` if it may pass descriptors.
    fn redirect_message(&mut self, tid: Pid, mut registers: Registers) -> Option<Registers> {
        let is_taken = |place| {
            let mut altered = self.tasks.values().map(|task| task.altered);
            altered.any(|it| matches!(it, Some(Altered::Message(other)) if other.copy == place))
        };
        let message = (self.header_copies.as_mut()?).redirect(&mut registers, is_taken)?;
        self.task_mut(tid).altered = Some(Altered::Message(message));
        Some(registers)
    }

    fn start_substitute(
        &mut self,
        tid: Pid,
        registers: Registers,
        substitute: Substitute,
    ) -> io::Result<()> {
        let (result, freed) = (substitute.result as u64, substitute.freed);
        if freed.is_empty() {
            return skip_call(tid, registers, result);
        }
        let Registers { rdi, rsi, rdx, .. } = registers;
        self.task_mut(tid).altered = Some(Altered::Freeing {
            span: [freed.start, freed.end],
            registers: [result, rdi, rsi, rdx],
        });
        let free = Registers {
            orig_rax: Sysno::madvise as u64,
            rdi: freed.start as u64,
            rsi: freed.len() as u64,
            rdx: libc::MADV_FREE as u64,
            ..registers
        };
        ptrace::set_registers(tid, &free)
    }

    /// Restores a task's own registers as a call that replaced its own returns.
    pub(super) fn finish_substitute(&mut self, tid: Pid) -> io::Result<()> {
        let Some(altered) = self.task_mut(tid).altered.take() else {
            return Ok(());
        };
        let mut registers = ptrace::registers(tid)?;
        match altered {
            Altered::Freeing {
                span: [start, end],
                registers: own,
            } => {
                [registers.rax, registers.rdi, registers.rsi, registers.rdx] = own;
                if let Some(reserve) = &self.watchlist.reserve {
                    reserve.note_freed(start..end, &mut self.journal.mappings.loans);
                }
            }
            Altered::Message(message) => message.conclude(self.pid, &mut registers),
        }
        ptrace::set_registers(tid, &registers)
    }

    /// A thread of the checkpoint cannot be brought back, so it only seems to exit: it wakes its
    /// joiner as the kernel would, and stays held until the rewind.
    fn simulate_exit(
        &mut self,
        tid: Pid,
        registers: Registers,
        exit_futex: usize,
    ) -> io::Result<()> {
        let word = exit_futex..exit_futex.saturating_add(4);
        // The kernel too ignores an address that it cannot write.
        let _ = write_vectored(self.pid, &[IoSlice::new(&[0; 4])], &[word]);
        let wake = Registers {
            orig_rax: Sysno::futex as u64,
            rdi: exit_futex as u64,
            rsi: libc::FUTEX_WAKE as u64,
            rdx: 1,
            ..registers
        };
        let task = self.task_mut(tid);
        (task.stays_held, task.state) = (true, State::Running);
        ptrace::set_signal_mask(tid, u64::MAX)?;
        ptrace::set_registers(tid, &wake)?;
        ptrace::interrupt(tid)?;
        ptrace::resume(tid, Resume::With(0))
    }
}

fn fail_call(tid: Pid, registers: Registers, errno: i32) -> io::Result<()> {
    skip_call(tid, registers, i64::from(-errno).cast_unsigned())
}

fn skip_call(tid: Pid, mut registers: Registers, rax: u64) -> io::Result<()> {
    (registers.orig_rax, registers.rax) = (NO_SYSCALL, rax);
    ptrace::set_registers(tid, &registers)
}
