//! The owner of every traced task: it holds them, resumes them and ends them.

mod calls;
mod messages;
mod stops;

use std::collections::BTreeMap;
use std::io;

pub(crate) use self::messages::HeaderCopies;
use self::messages::PlainMessage;
use crate::error::{Error, Result, Step, irreversible};
use crate::journal::{Journal, Watchlist};
use crate::sys::ptrace::{self, Resume, Stop};
use crate::{Pid, procfs};

/// In `orig_rax`, this skips the call that a task is entering, and stops a restart.
pub(crate) const NO_SYSCALL: u64 = u64::MAX;
/// The kernel's internal result by which an interrupted sleep asks for `restart_syscall`.
pub(crate) const RESTART_BLOCK: i64 = -516;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A thread of the checkpoint, with the address that its exit must clear.
    Kept {
        exit_futex: usize,
    },
    /// A thread or a process that is younger than the checkpoint.
    Thread,
    Process,
    /// The frozen copy of the process, which never runs.
    FrozenFork,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Runs no code of its own before it next reports: it waits for a `vfork` child,
    /// is stopped by job control, or is exiting.
    Blocked,
    /// Asleep in the same system call as at the checkpoint, and stops when that returns.
    Asleep,
    /// Stopped, with the signal that it is to resume with.
    Held(i32),
}

#[derive(Debug)]
struct Task {
    role: Role,
    state: State,
    /// Whether the task stays held when the others resume. A new task does until its parent has
    /// reported it, so that one which a rewind missed cannot run in the next request.
    stays_held: bool,
    /// Whether the task is exiting, and so will be [`State::Blocked`] once resumed.
    exiting: bool,
    /// Whether one of the task's sleeps was interrupted since the last rewind.
    may_restart: bool,
    /// The call that the task makes in place of its own. The tracer stops it when that returns.
    altered: Option<Altered>,
}

#[derive(Debug, Clone, Copy)]
enum Altered {
    /// An `madvise` that frees pages of the reserve.
    Freeing {
        span: [usize; 2],
        /// The `rax`, `rdi`, `rsi` and `rdx` that the task is to find afterwards.
        registers: [u64; 4],
    },
    Message(PlainMessage),
}

impl Task {
    fn new(role: Role, state: State) -> Self {
        Self {
            role,
            state,
            stays_held: false,
            exiting: false,
            may_restart: false,
            altered: None,
        }
    }
}

/// Traces the process's tasks. Dropping it kills them, as they cannot run untraced under the
/// filter.
pub(crate) struct Tracer {
    pid: Pid,
    tasks: BTreeMap<Pid, Task>,
    /// Whether a task that stops is left stopped.
    holding: bool,
    pub journal: Journal,
    pub watchlist: Watchlist,
    /// `None` before the checkpoint.
    pub header_copies: Option<HeaderCopies>,
}

impl Tracer {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            tasks: BTreeMap::new(),
            holding: true,
            journal: Journal::default(),
            watchlist: Watchlist::default(),
            header_copies: None,
        }
    }

    /// Stops every thread, and returns their ids.
    pub fn attach(&mut self) -> Result<Vec<Pid>> {
        loop {
            let threads = procfs::numbers(self.pid, "task")?;
            let Some(&tid) = threads.iter().find(|tid| !self.tasks.contains_key(tid)) else {
                return Ok(threads);
            };
            match ptrace::seize(tid) {
                Err(_) if tid != self.pid && !ptrace::is_thread_of(self.pid, tid) => continue,
                seized => seized.step("trace the process")?,
            }
            self.tasks
                .insert(tid, Task::new(Role::Thread, State::Running));
            self.hold()?;
            // A signal that was on its way is delivered before the checkpoint.
            while let Some(State::Held(signal @ 1..)) = self.tasks.get(&tid).map(|t| t.state) {
                self.run_to_next_stop(tid, signal)?;
                self.wait_until_still()?;
            }
            ignore_killed(ptrace::follow(tid, false))?;
        }
    }

    /// Detaches from the process's threads, and kills the other tasks.
    pub fn detach(mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.tasks.retain(|&tid, task| {
            let thread = matches!(task.role, Role::Kept { .. } | Role::Thread);
            // A thread that is not stopped is dying, and must still be collected.
            !thread
                || ptrace::resume(tid, Resume::Detached)
                    .map_err(|e| outcome = Err(e))
                    .is_err()
        });
        outcome.step("let go of the process")
    }

    /// Makes an attached thread part of the checkpoint.
    pub fn keep(&mut self, tid: Pid, exit_futex: usize) {
        self.tasks
            .insert(tid, Task::new(Role::Kept { exit_futex }, State::Held(0)));
    }

    /// Waits for the new fork to stop, and keeps it stopped forever.
    pub fn freeze(&mut self, frozen_fork: Pid) -> Result<()> {
        let new = Task::new(Role::FrozenFork, State::Running);
        self.tasks.entry(frozen_fork).or_insert(new).role = Role::FrozenFork;
        self.wait_until_still()
    }

    /// Answers the stops that have happened, without blocking.
    pub fn service(&mut self) -> Result<()> {
        // Bounded, so that a busy process cannot starve its supervisor. The `SIGCHLD` below makes
        // the supervisor call again for the rest.
        for _ in 0..64 {
            match ptrace::wait(false).step("check on the process")? {
                Some((tid, stop)) => self.dispatch(tid, stop)?,
                None => return Ok(()),
            }
        }
        let own = rustix::process::getpid();
        rustix::process::kill_process(own, rustix::process::Signal::CHILD).step("raise SIGCHLD")
    }

    /// Returns once no task can run an instruction.
    pub fn hold(&mut self) -> Result<()> {
        self.holding = true;
        for (&tid, task) in &self.tasks {
            if task.state == State::Running {
                ignore_killed(ptrace::interrupt(tid))?;
            }
        }
        self.wait_until_still()
    }

    pub fn resume(&mut self) -> Result<()> {
        self.holding = false;
        self.tasks
            .iter_mut()
            .try_for_each(|(&tid, task)| release(tid, task))
    }

    /// Resumes a held thread that is about to wait on a futex, until that wait returns.
    pub fn put_to_sleep(&mut self, tid: Pid) -> Result<()> {
        const STEP: &str = "put a thread to sleep";
        loop {
            ptrace::resume(tid, Resume::ToSyscall).step(STEP)?;
            match self.next_stop(tid)? {
                // The thread may first have to leave the call that it was stopped in.
                Stop::SyscallBoundary
                    if ptrace::registers(tid).step(STEP)?.orig_rax != NO_SYSCALL =>
                {
                    break;
                }
                Stop::SyscallBoundary | Stop::Interrupted => {}
                stop => irreversible!(
                    "an idle thread stopped unexpectedly ({stop:?}), so it cannot be restored"
                ),
            }
        }
        self.task_mut(tid).state = State::Asleep;
        ptrace::resume(tid, Resume::ToSyscall).step(STEP)
    }

    /// Whether a thread has yet to report since it was [put to sleep](Self::put_to_sleep).
    pub fn is_asleep(&self, tid: Pid) -> bool {
        self.tasks.get(&tid).map(|task| task.state) == Some(State::Asleep)
    }

    /// Holds these threads, which [`Self::hold`] leaves alone while they are asleep.
    pub fn stop_sleepers(&mut self, threads: impl Iterator<Item = Pid>) -> Result<()> {
        for tid in threads {
            if self.is_asleep(tid) {
                self.task_mut(tid).state = State::Running;
            }
        }
        self.hold()
    }

    /// Ends the tasks that the checkpoint lacks, and resets the state of the others. All must be
    /// held. `exit` makes a stopped thread exit once it is resumed.
    pub fn end_new_tasks(&mut self, exit: impl Fn(Pid) -> io::Result<()>) -> Result<()> {
        let is_new = |task: &Task| matches!(task.role, Role::Thread | Role::Process);
        let is_stopped = |task: &Task| matches!(task.state, State::Held(_) | State::Asleep);
        // A thread that waits for a `vfork` child comes to a stop once that is dead.
        while self.tasks.values().any(|it| is_new(it) || !is_stopped(it)) {
            for (&tid, task) in &mut self.tasks {
                match (task.role, task.state) {
                    (Role::Process, _) => ptrace::kill(tid),
                    (Role::Thread, State::Held(_)) => {
                        if !task.exiting {
                            ignore_killed(exit(tid))?;
                        }
                        task.state = State::Blocked;
                        ignore_killed(ptrace::resume(tid, Resume::With(0)))?;
                    }
                    _ => {}
                }
            }
            let (tid, stop) = self.next_report()?;
            self.dispatch(tid, stop)?;
            if let Some(cause) = self.journal.taint.take() {
                return Err(Error::Irreversible(cause));
            }
        }
        for task in self.tasks.values_mut() {
            if task.state != State::Asleep {
                *task = Task::new(task.role, State::Held(0));
            }
        }
        Ok(())
    }

    /// The next stop of a task that the caller resumed itself.
    pub fn next_stop(&mut self, wanted: Pid) -> Result<Stop> {
        loop {
            match self.next_report()? {
                (tid, stop @ Stop::Ended(status)) if tid == wanted => {
                    self.dispatch(tid, stop)?;
                    return Err(Error::Ended(status));
                }
                (tid, stop) if tid == wanted => return Ok(stop),
                (tid, stop) => self.dispatch(tid, stop)?,
            }
        }
    }

    fn next_report(&self) -> Result<(Pid, Stop)> {
        let report = ptrace::wait(true).and_then(|r| r.ok_or(io::ErrorKind::WouldBlock.into()));
        report.step("wait for the process")
    }

    fn wait_until_still(&mut self) -> Result<()> {
        while self.tasks.values().any(|task| task.state == State::Running) {
            let (tid, stop) = self.next_report()?;
            self.dispatch(tid, stop)?;
        }
        Ok(())
    }

    fn task_mut(&mut self, tid: Pid) -> &mut Task {
        self.tasks.entry(tid).or_insert_with(|| {
            let thread = ptrace::is_thread_of(self.pid, tid);
            self.journal.child_processes |= !thread;
            let role = if thread { Role::Thread } else { Role::Process };
            Task {
                stays_held: true,
                ..Task::new(role, State::Running)
            }
        })
    }

    /// Resumes a task, which stops again before it runs any code of its own.
    fn run_to_next_stop(&mut self, tid: Pid, signal: i32) -> Result<()> {
        self.task_mut(tid).state = State::Running;
        let interrupted = ptrace::interrupt(tid);
        ignore_killed(interrupted.and_then(|()| ptrace::resume(tid, Resume::With(signal))))
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.tasks.keys().copied().for_each(ptrace::kill);
        // An exec can have taken an id away without a report.
        self.tasks.retain(|&tid, _| ptrace::is_waitable(tid));
        while !self.tasks.is_empty() {
            match self.next_report() {
                Ok((tid, Stop::Ended(_))) => _ = self.tasks.remove(&tid),
                Ok((tid, _)) => ptrace::kill(tid),
                Err(_) => return,
            }
        }
    }
}

fn release(tid: Pid, task: &mut Task) -> Result<()> {
    match task.state {
        State::Held(signal) if !task.stays_held && task.role != Role::FrozenFork => {
            task.state = if task.exiting {
                State::Blocked
            } else {
                State::Running
            };
            let how = task
                .altered
                .map_or(Resume::With(signal), |_| Resume::ToSyscall);
            ignore_killed(ptrace::resume(tid, how))
        }
        _ => Ok(()),
    }
}

/// Ignores `ESRCH`: a task can be killed at any moment, and `waitpid` will report its end.
fn ignore_killed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        outcome => outcome.step("control a thread"),
    }
}
