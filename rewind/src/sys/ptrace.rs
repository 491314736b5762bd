//! `ptrace` and `waitpid`, with each stop classified once.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;

use libc::{c_int, c_uint};

use super::checked;
use crate::Pid;

pub(crate) type Registers = libc::user_regs_struct;

const NT_X86_XSTATE: usize = 0x202;
/// The x87 and SSE registers, which are all that a processor without XSAVE has.
const NT_PRFPREG: usize = 2;
const FXSAVE_BYTES: usize = 512;
/// Room for every extension so far; AMX needs 11 KiB.
const MAX_XSTATE_BYTES: usize = 32 * 1024;
const OWN_TASKS: c_int = libc::__WALL | libc::__WNOTHREAD;

/// A task's change of state, as `waitpid` reported it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Ended(ExitStatus),
    /// The filter stopped a system call before it ran.
    Seccomp,
    /// Entry to or exit from a system call, after [`Resume::ToSyscall`].
    SyscallBoundary,
    /// The task made another, and is still inside that call.
    Spawned {
        waits_for_child: bool,
    },
    VforkDone,
    Exec,
    /// This signal is about to be delivered.
    Signal(c_int),
    /// The task is new, or was interrupted.
    Interrupted,
    /// Job control stopped the task's process.
    JobControl,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Resume {
    /// Run, with this signal unless it is 0.
    With(c_int),
    ToSyscall,
    /// Stay stopped until job control says otherwise.
    Listening,
    Detached,
}

/// A request whose arguments are plain numbers.
fn command(request: c_uint, tid: Pid, data: c_int) -> io::Result<()> {
    // SAFETY: this module passes only requests that treat `data` as a number.
    checked(unsafe { libc::ptrace(request, tid, 0usize, i64::from(data)) }).map(drop)
}

/// Runs a request that fills a `T`.
///
/// # Safety
/// The request must write no more than a `T`, and any bytes must be a valid `T`.
unsafe fn fetch<T>(request: c_uint, tid: Pid, address: usize) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller vouches for the size and for the bytes.
    unsafe {
        checked(libc::ptrace(request, tid, address, value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

/// Attaches without stopping the task, which dies if the caller does.
pub(crate) fn seize(tid: Pid) -> io::Result<()> {
    command(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_EXITKILL)
}

/// Follows new tasks and filter stops. `unfiltered` lifts the filters from this task.
pub(crate) fn follow(tid: Pid, unfiltered: bool) -> io::Result<()> {
    let options = libc::PTRACE_O_EXITKILL
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEVFORKDONE
        | libc::PTRACE_O_TRACEEXEC;
    let extra = if unfiltered {
        libc::PTRACE_O_SUSPEND_SECCOMP
    } else {
        0
    };
    command(libc::PTRACE_SETOPTIONS, tid, options | extra)
}

pub(crate) fn interrupt(tid: Pid) -> io::Result<()> {
    command(libc::PTRACE_INTERRUPT, tid, 0)
}

pub(crate) fn resume(tid: Pid, how: Resume) -> io::Result<()> {
    match how {
        Resume::With(signal) => command(libc::PTRACE_CONT, tid, signal),
        Resume::ToSyscall => command(libc::PTRACE_SYSCALL, tid, 0),
        Resume::Listening => command(libc::PTRACE_LISTEN, tid, 0),
        Resume::Detached => command(libc::PTRACE_DETACH, tid, 0),
    }
}

/// The new task of a [`Stop::Spawned`], or the former id of a [`Stop::Exec`].
pub(crate) fn event_task(tid: Pid) -> io::Result<Pid> {
    // SAFETY: the request writes one `unsigned long`.
    let message: u64 = unsafe { fetch(libc::PTRACE_GETEVENTMSG, tid, 0) }?;
    message.try_into().map_err(io::Error::other)
}

pub(crate) fn registers(tid: Pid) -> io::Result<Registers> {
    // SAFETY: the request writes one `user_regs_struct`, which is all integers.
    unsafe { fetch(libc::PTRACE_GETREGS, tid, 0) }
}

pub(crate) fn set_registers(tid: Pid, registers: &Registers) -> io::Result<()> {
    let registers = ptr::from_ref(registers);
    // SAFETY: the request reads one `user_regs_struct`.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0usize, registers) }).map(drop)
}

/// The floating-point, vector and protection-key registers.
pub(crate) fn xstate(tid: Pid) -> io::Result<Vec<u8>> {
    match register_set(tid, NT_X86_XSTATE) {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => register_set(tid, NT_PRFPREG),
        outcome => outcome,
    }
}

fn register_set(tid: Pid, set: usize) -> io::Result<Vec<u8>> {
    let mut state = vec![0u8; MAX_XSTATE_BYTES];
    let mut area = libc::iovec {
        iov_base: state.as_mut_ptr().cast(),
        iov_len: state.len(),
    };
    // SAFETY: the request writes within `area`, and shortens it to what it wrote.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, set, &raw mut area) })?;
    Ok(state[..area.iov_len].to_vec())
}

pub(crate) fn set_xstate(tid: Pid, state: &[u8]) -> io::Result<()> {
    let set = if state.len() == FXSAVE_BYTES {
        NT_PRFPREG
    } else {
        NT_X86_XSTATE
    };
    let mut area = libc::iovec {
        iov_base: state.as_ptr().cast_mut().cast(),
        iov_len: state.len(),
    };
    // SAFETY: the request only reads the bytes that `area` describes.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid, set, &raw mut area) }).map(drop)
}

pub(crate) fn signal_mask(tid: Pid) -> io::Result<u64> {
    // SAFETY: the request writes as many bytes as its address argument says.
    unsafe { fetch(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>()) }
}

pub(crate) fn set_signal_mask(tid: Pid, mask: u64) -> io::Result<()> {
    let size = size_of::<u64>();
    // SAFETY: the request reads as many bytes as its address argument says.
    checked(unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, tid, size, &raw const mask) }).map(drop)
}

/// Whether a signal is queued for the thread or, if `shared`, for its process.
pub(crate) fn has_queued_signal(tid: Pid, shared: bool) -> io::Result<bool> {
    let query = libc::ptrace_peeksiginfo_args {
        off: 0,
        flags: shared.into(),
        nr: 1,
    };
    let mut info = MaybeUninit::<libc::siginfo_t>::uninit();
    let place = info.as_mut_ptr();
    // SAFETY: the request reads `query`, and writes at most one `siginfo_t`.
    let count = unsafe { libc::ptrace(libc::PTRACE_PEEKSIGINFO, tid, &raw const query, place) };
    Ok(checked(count)? > 0)
}

/// The next report from any child or tracee of the calling thread.
pub(crate) fn wait(block: bool) -> io::Result<Option<(Pid, Stop)>> {
    let flags = OWN_TASKS | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    loop {
        // SAFETY: `status` is a live integer.
        let tid = unsafe { libc::waitpid(-1, &raw mut status, flags) };
        match checked(tid) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            waited => return Ok((waited? > 0).then(|| (tid, classify(status)))),
        }
    }
}

fn classify(status: c_int) -> Stop {
    const SYSCALL_TRAP: c_int = libc::SIGTRAP | 0x80;
    if !libc::WIFSTOPPED(status) {
        return Stop::Ended(ExitStatus::from_raw(status));
    }
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, SYSCALL_TRAP) => Stop::SyscallBoundary,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Seccomp,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_VFORK_DONE, _) => Stop::VforkDone,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Stop::JobControl,
        (event, _) => Stop::Spawned {
            waits_for_child: event == libc::PTRACE_EVENT_VFORK,
        },
    }
}

/// Whether the task's end is still to be reported by [`wait`].
pub(crate) fn is_waitable(tid: Pid) -> bool {
    let flags = OWN_TASKS | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    let mut info = MaybeUninit::uninit();
    // SAFETY: `info` has room for the one `siginfo_t` that the call writes.
    unsafe { libc::waitid(libc::P_PID, tid.cast_unsigned(), info.as_mut_ptr(), flags) == 0 }
}

pub(crate) fn is_thread_of(pid: Pid, tid: Pid) -> bool {
    // SAFETY: the call takes no pointers, and signal 0 is never sent.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) == 0 }
}

/// Kills the process of a task that has not been waited for, so that its id is still its own.
pub(crate) fn kill(tid: Pid) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(tid, libc::SIGKILL) };
}
