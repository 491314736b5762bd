//! The calls on links, taps and sockets that have no safe wrapper.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use libc::{c_int, c_short};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::io::unix::AsyncFd;

use crate::Link;

fn check(result: c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn narrow<T: TryFrom<U>, U>(value: U) -> io::Result<T> {
    T::try_from(value).map_err(|_| io::ErrorKind::InvalidInput.into())
}

/// Moves the calling thread into a new network namespace.
pub(crate) fn unshare_network() -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared, so no descriptor becomes invalid.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Runs an `ioctl` on an interface. `request` must take an `ifreq` with no pointer in it.
fn configure(
    fd: &impl AsRawFd,
    request: libc::Ioctl,
    name: &str,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: zeros are valid for each of its integers, arrays and raw pointers.
    let mut interface: libc::ifreq = unsafe { mem::zeroed() };
    let room = &mut interface.ifr_name[..libc::IFNAMSIZ - 1];
    for (to, from) in room.iter_mut().zip(name.bytes()) {
        *to = narrow(from)?;
    }
    fill(&mut interface);
    // SAFETY: this module's requests touch only the `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), request, &raw mut interface) })
}

/// The kernel's device for making taps.
pub const TUN_DEVICE: &str = "/dev/net/tun";

/// Opens or makes a tap in this thread's namespace. It carries bare frames, and never blocks.
pub(crate) fn open_tap(name: &str) -> io::Result<OwnedFd> {
    let mut options = File::options();
    let tap = options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(TUN_DEVICE)?;
    let flags: c_short = narrow(libc::IFF_TAP | libc::IFF_NO_PI)?;
    configure(&tap, libc::TUNSETIFF, name, |it| {
        it.ifr_ifru.ifru_flags = flags
    })?;
    Ok(tap.into())
}

pub(crate) fn persist(tap: OwnedFd) -> io::Result<()> {
    // SAFETY: the argument is a number, and no memory is touched.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETPERSIST, 1 as libc::c_ulong) })
}

pub(crate) fn set_owner(tap: OwnedFd, user: u32) -> io::Result<()> {
    let user = libc::c_ulong::from(user);
    // SAFETY: the argument is a number, and no memory is touched.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOWNER, user) })
}

pub(crate) fn set_mtu(socket: BorrowedFd, name: &str, mtu: u16) -> io::Result<()> {
    configure(&socket, narrow(libc::SIOCSIFMTU)?, name, |it| {
        it.ifr_ifru.ifru_mtu = mtu.into()
    })
}

pub(crate) fn raise_without_arp(socket: BorrowedFd, name: &str) -> io::Result<()> {
    let flags: c_short = narrow(libc::IFF_UP | libc::IFF_NOARP)?;
    configure(&socket, narrow(libc::SIOCSIFFLAGS)?, name, |it| {
        it.ifr_ifru.ifru_flags = flags
    })
}

pub(crate) fn enable_packet_option(socket: BorrowedFd, option: c_int) -> io::Result<()> {
    let (fd, on, size): (_, c_int, _) = (socket.as_raw_fd(), 1, narrow(size_of::<c_int>())?);
    // SAFETY: the kernel reads `size` bytes, which is the size of `on`.
    check(unsafe { libc::setsockopt(fd, libc::SOL_PACKET, option, (&raw const on).cast(), size) })
}

/// Ties a packet socket to the IPv4 frames of one interface.
pub(crate) fn bind_to_ipv4(socket: BorrowedFd, interface: u32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: narrow(libc::AF_PACKET)?,
        sll_protocol: u16::to_be(narrow(libc::ETH_P_IP)?),
        sll_ifindex: narrow(interface)?,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let size = narrow(size_of_val(&address))?;
    // SAFETY: the kernel reads `size` bytes, which is the size of `address`.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size) })
}

/// The number of bytes written to a TCP socket that its peer has not acknowledged.
pub(crate) fn unacknowledged_bytes(socket: &impl AsRawFd) -> io::Result<c_int> {
    let mut count: c_int = 0;
    // SAFETY: the request writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    Ok(count)
}

pub(crate) fn register(link: Link) -> io::Result<AsyncFd<Link>> {
    // SAFETY: a link owns one descriptor, which stays open and the same while any clone lives.
    Ok(unsafe { AsyncFd::register(link) }?)
}
