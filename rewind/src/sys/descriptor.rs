//! Questions about open files.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};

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

/// The bytes that a socket has taken but not yet handed on.
pub(crate) fn unsent_bytes(socket: impl AsFd) -> io::Result<libc::c_int> {
    let mut count = 0;
    // SAFETY: the request writes one `int`.
    checked(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    Ok(count)
}

/// The value of an option that is an `int`.
pub(crate) fn socket_option(socket: impl AsFd, level: i32, name: i32) -> io::Result<i32> {
    let (mut value, mut size) = (0, 4);
    let (socket, place) = (socket.as_fd().as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes at most `size` bytes, which `value` has.
    checked(unsafe { libc::getsockopt(socket, level, name, place, &raw mut size) })?;
    Ok(value)
}

/// The bytes that a TCP socket's owner has written, and those that have arrived for it.
pub(crate) fn tcp_totals(socket: impl AsFd) -> io::Result<(u64, u64)> {
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    let mut size = libc::socklen_t::try_from(size_of_val(&info)).map_err(io::Error::other)?;
    let (socket, place) = (socket.as_fd().as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `size` bytes, into a struct that is all integers.
    let info = unsafe {
        checked(libc::getsockopt(
            socket,
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            place,
            &raw mut size,
        ))?;
        info.assume_init()
    };
    let sent = info.tcpi_bytes_sent.wrapping_sub(info.tcpi_bytes_retrans);
    Ok((
        sent.wrapping_add(info.tcpi_notsent_bytes.into()),
        info.tcpi_bytes_received,
    ))
}

/// The peer of a socket whose own address is `local`. Unlike `getpeername`, this also
/// knows that of a connection that is still being made, or that was reset.
pub fn tcp_peer(socket: impl AsFd, local: SocketAddr) -> io::Result<SocketAddr> {
    let mut raw = [0u8; size_of::<libc::sockaddr_in6>()];
    // The kernel refuses a length above the address's own.
    let mut length: libc::socklen_t = if local.is_ipv4() { 16 } else { 28 };
    let (fd, address) = (socket.as_fd().as_raw_fd(), raw.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which `raw` has.
    if unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERNAME,
            address,
            &mut length,
        )
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    let [_, _, high, low, a, b, c, d, v6 @ .., _, _, _, _] = raw;
    let ip = if local.is_ipv4() {
        [a, b, c, d].into()
    } else {
        v6.into()
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes([high, low])))
}
