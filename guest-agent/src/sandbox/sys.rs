//! The sandbox's unsafe corners, around forking.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, dup2_stdin, fork};
use zeroize::Zeroizing;

/// Forks the first process of a new PID namespace, which reaps its orphans.
///
/// It lives until the returned pipe closes, as it does however the agent ends,
/// and the kernel then kills everything else in the namespace. It runs `first` at once.
pub(super) fn fork_reaper(first: impl FnOnce()) -> io::Result<PipeWriter> {
    let (reader, lifeline) = io::pipe()?;
    // SAFETY: the agent has one thread, so the child inherits no held lock.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        return Ok(lifeline);
    }
    first();
    let attached = dup2_stdin(&reader).is_ok();
    // SAFETY: ignoring a signal installs no handler. This process never returns
    // to the owners of the descriptors that it closes, and `read` gets a live byte.
    unsafe {
        let ignoring = signal(Signal::SIGCHLD, SigHandler::SigIgn).is_ok();
        if attached && ignoring && libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) == 0 {
            libc::read(0, [0u8].as_mut_ptr().cast(), 1);
        }
        libc::_exit(0)
    }
}

/// Runs `setup` in the child, between fork and exec, and makes `variables` its environment.
/// Each is `NAME=value`. `Command::env` would leave copies of secrets in the agent's freed memory.
pub(super) fn before_exec(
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
            Errno::result(unsafe { libc::putenv(variable.into_raw()) })?;
        }
        setup()
    };
    // SAFETY: the agent has one thread, so the child may allocate and take locks.
    unsafe { command.pre_exec(in_child) };
}

/// Keeps whatever the agent inherited, or opened carelessly, from the function.
pub(super) fn close_others_on_exec() -> nix::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: this only sets a flag; no descriptor closes before exec.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) }).map(drop)
}
