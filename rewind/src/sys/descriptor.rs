//! Queries on open files.

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::{io, slice};

use super::checked;
use crate::Pid;

/// Whether descriptor `number` of a task is the same open file as `ours`.
pub(crate) fn is_same_file(tid: Pid, number: RawFd, ours: impl AsFd) -> io::Result<bool> {
    const KCMP_FILE: libc::c_int = 0;
    let Ok(number) = u64::try_from(number) else {
        return Ok(false);
    };
    let ours = i64::from(ours.as_fd().as_raw_fd());
    // SAFETY: the calls take no pointers.
    let order =
        unsafe { libc::syscall(libc::SYS_kcmp, tid, libc::gettid(), KCMP_FILE, number, ours) };
    match checked(order) {
        Err(error) if error.raw_os_error() == Some(libc::EBADF) => Ok(false),
        order => Ok(order? == 0),
    }
}

/// Whether two tasks have one root folder, working directory and umask between them.
pub(crate) fn share_folders(first: Pid, second: Pid) -> io::Result<bool> {
    const KCMP_FS: libc::c_int = 3;
    // SAFETY: the call takes no pointers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_FS, 0, 0) };
    Ok(checked(order)? == 0)
}

/// The bytes that a socket has taken but not yet handed on.
pub(crate) fn unsent_bytes(socket: impl AsFd) -> io::Result<libc::c_int> {
    let mut count = 0;
    // SAFETY: the request writes one `int`.
    checked(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    Ok(count)
}

fn read_option(socket: impl AsFd, level: i32, name: i32, value: &mut [u8]) -> io::Result<()> {
    let mut size = libc::socklen_t::try_from(value.len()).map_err(io::Error::other)?;
    let (socket, place) = (socket.as_fd().as_raw_fd(), value.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `size` bytes, which `value` has.
    checked(unsafe { libc::getsockopt(socket, level, name, place, &raw mut size) }).map(drop)
}

/// The value of an option that is an `int`.
pub(crate) fn socket_option(socket: impl AsFd, level: i32, name: i32) -> io::Result<i32> {
    let mut value = [0; 4];
    read_option(socket, level, name, &mut value).map(|()| i32::from_ne_bytes(value))
}

/// The bytes that a TCP socket's owner has written, and those that have arrived for it.
pub(crate) fn tcp_totals(socket: impl AsFd) -> io::Result<(u64, u64)> {
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    // SAFETY: the struct is all integers, so zeros and any bytes that the kernel writes are valid.
    let info = unsafe {
        let bytes =
            slice::from_raw_parts_mut(info.as_mut_ptr().cast(), size_of::<libc::tcp_info>());
        read_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO, bytes)?;
        info.assume_init()
    };
    let sent = info.tcpi_bytes_sent.wrapping_sub(info.tcpi_bytes_retrans);
    let written = sent.wrapping_add(info.tcpi_notsent_bytes.into());
    Ok((written, info.tcpi_bytes_received))
}

/// The peer of a socket whose own address is `local`. Unlike `getpeername`, this also
/// knows that of a connection that is still being made, or that was reset.
pub fn tcp_peer(socket: impl AsFd, local: SocketAddr) -> io::Result<SocketAddr> {
    let mut raw = [0u8; size_of::<libc::sockaddr_in6>()];
    // The kernel refuses a length above the address's own.
    let length = if local.is_ipv4() { 16 } else { 28 };
    let address = &mut raw[..length];
    read_option(socket, libc::SOL_SOCKET, libc::SO_PEERNAME, address)?;
    let [_, _, high, low, a, b, c, d, v6 @ .., _, _, _, _] = raw;
    let ip = if local.is_ipv4() {
        [a, b, c, d].into()
    } else {
        v6.into()
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes([high, low])))
}
