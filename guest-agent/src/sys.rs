//! The system calls that have no safe wrapper, and two helpers around `poll`.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use zeroize::Zeroizing;

use crate::error::{self, Result, Step};

/// Turns libc's -1 into the error that `errno` holds.
pub(crate) fn checked<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

/// Waits up to `timeout` for `events` on one descriptor, and returns the events that came.
pub(crate) fn poll_one(
    fd: impl AsFd,
    events: PollFlags,
    timeout: Duration,
) -> io::Result<PollFlags> {
    let mut polled = [PollFd::new(&fd, events)];
    poll(&mut polled, timeout.try_into().ok().as_ref())?;
    Ok(polled[0].revents())
}

/// Closes every connection that waits to be accepted by a non-blocking listener.
pub(crate) fn close_unaccepted(listener: &TcpListener) {
    // An `accept` that finds nothing still builds a socket, and so costs more than a poll.
    if !poll_one(listener, PollFlags::IN, Duration::ZERO).is_ok_and(|it| it.is_empty()) {
        while listener.accept().is_ok() {}
    }
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only `FILES` could invalidate a descriptor, and it is left out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Runs `work` in a child process, with `input` as its standard input. The child closes every
/// descriptor from `first_closed` up, so `work` must use none of those.
///
/// With `ignores_children`, the kernel collects the child's own children as they exit.
pub(crate) fn fork(
    input: OwnedFd,
    first_closed: u32,
    ignores_children: bool,
    work: impl FnOnce() -> Result<()>,
) -> io::Result<()> {
    // SAFETY: the agent has one thread, so the child inherits no held lock.
    if checked(unsafe { libc::fork() })? != 0 {
        return Ok(());
    }
    let prepare = || {
        rustix::stdio::dup2_stdin(&input)?;
        let action = [libc::SIG_DFL, libc::SIG_IGN][usize::from(ignores_children)];
        // SAFETY: neither action is a handler. This process never returns to the owners
        // of the descriptors that it closes, and `work` uses none of them.
        checked(unsafe {
            libc::signal(libc::SIGCHLD, action);
            libc::syscall(libc::SYS_close_range, first_closed, u32::MAX, 0)
        })
    };
    let outcome = prepare().step("set up a process").and_then(|_| work());
    if let Err(error) = &outcome {
        eprintln!("fcfaas-agent: {}", error::chain(error));
    }
    // SAFETY: this ends the process without running its parent's destructors.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// Runs `setup` in the child, between fork and exec, and makes `variables` its environment.
/// Each is `NAME=value`. `Command::env` would leave copies of secrets in the agent's freed memory.
pub(crate) fn before_exec(
    command: &mut Command,
    variables: Vec<Zeroizing<Vec<u8>>>,
    mut setup: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    let in_child = move || {
        // SAFETY: the child has one thread, and holds no pointer into its environment.
        unsafe { libc::clearenv() };
        for variable in &variables {
            let variable = CString::new(variable.as_slice())?;
            // SAFETY: the string is leaked, as `putenv` requires.
            checked(unsafe { libc::putenv(variable.into_raw()) })?;
        }
        setup()
    };
    // SAFETY: the agent has one thread, so the child may allocate and take locks.
    unsafe { command.pre_exec(in_child) };
}

/// Marks every descriptor above standard error close-on-exec, so that no function inherits one.
pub(crate) fn close_others_on_exec() -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: this only sets a flag; no descriptor closes before exec.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) }).map(drop)
}

/// Blocks `SIGCHLD`, and returns a non-blocking descriptor from which to read that signal.
pub(crate) fn watch_children() -> io::Result<File> {
    // SAFETY: zeros are an empty signal set, which outlives the calls. The descriptor is new,
    // and nothing else owns it.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        let blocked = libc::sigprocmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
        checked(blocked)?;
        let fd = libc::signalfd(-1, &signals, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC);
        Ok(File::from_raw_fd(checked(fd)?))
    }
}

pub(crate) fn unblock_signals() -> io::Result<()> {
    // SAFETY: zeros are an empty signal set, which the call only reads.
    let result = unsafe { libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
    checked(result).map(drop)
}

/// The clock that counts one process's CPU time.
pub(crate) struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub fn of(pid: Pid) -> Option<Self> {
        let mut id = 0;
        // SAFETY: the call writes one clock id.
        (unsafe { libc::clock_getcpuclockid(pid.as_raw_pid(), &mut id) } == 0).then_some(Self(id))
    }

    /// Returns `None` once the process has ended.
    pub fn read(&self) -> Option<Duration> {
        let mut time = libc::timespec::default();
        // SAFETY: the call writes one `timespec`.
        checked(unsafe { libc::clock_gettime(self.0, &mut time) }).ok()?;
        let (seconds, nanos) = (time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?);
        Some(Duration::new(seconds, nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_clock_advances_while_its_process_computes() {
        let clock = CpuClock::of(rustix::process::getpid()).unwrap();
        let before = clock.read().unwrap();
        assert!((0..10_000_000).any(|_| clock.read().unwrap() > before));
    }
}
