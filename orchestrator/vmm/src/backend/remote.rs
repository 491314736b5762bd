//! Copies to and from another process's memory.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};

use rustix::process::Pid;

/// A range of addresses in the other process, laid out as `struct iovec`.
#[derive(Debug, PartialEq, Eq)]
#[repr(C)]
pub struct RemoteIoVec {
    pub base: usize,
    pub len: usize,
}

/// Returns the number of bytes read.
pub fn read(pid: Pid, local: &mut [IoSliceMut], remote: &[RemoteIoVec]) -> io::Result<usize> {
    let (to, from) = (local.as_ptr().cast(), remote.as_ptr().cast());
    let (to_count, from_count) = (local.len() as u64, remote.len() as u64);
    // SAFETY: both arrays are laid out as `iovec`s, and only the borrowed buffers are written.
    let read =
        unsafe { libc::process_vm_readv(pid.as_raw_pid(), to, to_count, from, from_count, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}

/// Returns the number of bytes written. `pid` must be a VMM, never the daemon itself.
pub fn write(pid: Pid, local: &[IoSlice], remote: &[RemoteIoVec]) -> io::Result<usize> {
    let (from, to) = (local.as_ptr().cast(), remote.as_ptr().cast());
    let (from_count, to_count) = (local.len() as u64, remote.len() as u64);
    // SAFETY: both arrays are laid out as `iovec`s, and only the other process is written.
    let written =
        unsafe { libc::process_vm_writev(pid.as_raw_pid(), from, from_count, to, to_count, 0) };
    usize::try_from(written).map_err(|_| io::Error::last_os_error())
}

/// Gives the other process its own copies of the pages of `range`, and changes no byte of them.
///
/// The kernel breaks copy-on-write for the target, up to 2 MiB at once, before it reads the source.
/// So a write from a null pointer has that effect and no other.
pub fn unshare(pid: Pid, range: &RemoteIoVec) -> io::Result<()> {
    let nothing = RemoteIoVec { base: 0, len: 1 };
    let (from, to) = (std::ptr::from_ref(&nothing), std::ptr::from_ref(range));
    // SAFETY: both are laid out as `iovec`s, and the kernel checks the source before using it.
    unsafe { libc::process_vm_writev(pid.as_raw_pid(), from.cast(), 1, to.cast(), 1, 0) };
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EFAULT) => Ok(()),
        error => Err(error),
    }
}
