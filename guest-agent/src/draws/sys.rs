//! The seccomp filter that reports `getrandom` to the agent, and the calls that answer it.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_resp, sock_filter};

use crate::sys::checked;

/// A fourth argument with which `getrandom` goes unreported. `rootfs/native/kernel.c` passes it.
const UNSEEN: [u32; 2] = [0x6173_2121, 0x6663_6661];
const GETRANDOM: u32 = 318;
/// Offsets in the kernel's `struct seccomp_data`.
const NUMBER: u32 = 0;
const FOURTH_ARGUMENT: u32 = 40;

const NOTIF_RECV: libc::Ioctl = libc::_IOWR::<seccomp_notif>(b'!' as u32, 0);
const NOTIF_SEND: libc::Ioctl = libc::_IOWR::<seccomp_notif_resp>(b'!' as u32, 1);

/// Installs the filter on the calling process, which must be root, and returns its listener.
pub(super) fn install_filter() -> io::Result<OwnedFd> {
    let step = |code, jt, jf, k| sock_filter { code, jt, jf, k };
    let load = |offset| step(0x20, 0, 0, offset);
    let skip = |if_equal, otherwise, value| step(0x15, if_equal, otherwise, value);
    let finish = |action| step(0x06, 0, 0, action);
    // The sandbox's other filter ends a process that calls by another architecture's numbers.
    let mut instructions = [
        load(NUMBER),
        skip(0, 5, GETRANDOM),
        load(FOURTH_ARGUMENT),
        skip(0, 2, UNSEEN[0]),
        load(FOURTH_ARGUMENT + 4),
        skip(1, 0, UNSEEN[1]),
        finish(libc::SECCOMP_RET_USER_NOTIF),
        finish(libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 8,
        filter: instructions.as_mut_ptr(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the kernel reads `program` and its eight instructions, which outlive the call.
    let fd = checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })?;
    let fd = fd.try_into().map_err(io::Error::other)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Passes the waiting call to `look`, and then lets it proceed. `listener` must be readable.
pub(super) fn pass(listener: &OwnedFd, look: impl FnOnce(&seccomp_notif)) {
    // SAFETY: the struct is all integers, and the kernel wants it zeroed.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel fills one such struct. It fails if the caller was interrupted meanwhile.
    if unsafe { libc::ioctl(listener.as_raw_fd(), NOTIF_RECV, &raw mut call) } < 0 {
        return;
    }
    look(&call);
    let mut answer = seccomp_notif_resp {
        id: call.id,
        val: 0,
        error: 0,
        flags: 1, // SECCOMP_USER_NOTIF_FLAG_CONTINUE
    };
    // SAFETY: the kernel reads one such struct. An interrupted caller will ask again.
    let _interrupted = unsafe { libc::ioctl(listener.as_raw_fd(), NOTIF_SEND, &raw mut answer) };
}
