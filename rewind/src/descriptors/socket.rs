//! Sockets that were open at the checkpoint.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, SocketType, sockopt};

use crate::error::{Result, Step, irreversible};
use crate::sys::descriptor::{tcp_peer, tcp_totals, unsent_bytes};

/// How many milliseconds to wait for bytes in flight. TCP sends corked data after 200 ms.
const MAX_WAIT_MS: usize = 1000;
/// More messages or connections than a socket's queue holds.
const MAX_DRAINED: usize = 100_000;

/// A TCP connection that was open at the checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CutConnection {
    /// The process's end.
    pub local: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
}

pub(super) enum Socket {
    /// A connection to the supervisor, which stays up.
    Link {
        far_end: TcpStream,
        /// The value of [`in_flight`] when no bytes are in flight.
        at_rest: (u64, u64),
    },
    /// A connection to anyone else. It is cut, since a rewound session would reuse
    /// its nonces and sequence numbers.
    Cut(CutConnection),
    Listener,
    /// A UDP socket, at which a datagram may arrive at any time.
    Datagram,
    /// A local socket, or one that is not connected.
    Plain,
}

impl Socket {
    pub fn capture(file: &OwnedFd, links: &[&TcpStream]) -> io::Result<Self> {
        if sockopt::socket_acceptconn(file)? {
            return Ok(Self::Listener);
        }
        let socket = TcpStream::from(file.try_clone()?);
        let Ok(near) = socket.local_addr() else {
            return Ok(Self::Plain);
        };
        if sockopt::socket_type(file)? != SocketType::STREAM {
            return Ok(Self::Datagram);
        }
        let Ok(far) = tcp_peer(file, near) else {
            return Ok(Self::Plain);
        };
        // A dual-stack socket spells an IPv4 address in another way.
        let is = |address: io::Result<SocketAddr>, other: SocketAddr| {
            address.is_ok_and(|a| (a.ip(), a.port()) == (other.ip().to_canonical(), other.port()))
        };
        let is_far_end =
            |link: &&TcpStream| is(link.peer_addr(), near) && is(link.local_addr(), far);
        match links.iter().copied().find(is_far_end) {
            Some(link) => Ok(Self::Link {
                at_rest: in_flight(file, link)?,
                far_end: link.try_clone()?,
            }),
            None => Ok(Self::Cut(CutConnection {
                local: near,
                peer: far,
            })),
        }
    }

    /// If this is a [`Self::Cut`] connection, disconnects it so that it reads as closed by its
    /// peer.
    pub fn cut(&self, file: &OwnedFd) -> io::Result<()> {
        if let Self::Cut(_) = self {
            net::connect_unspec(file)?;
            // This fails for want of a connection, but still marks both directions closed.
            let _ = net::shutdown(file, Shutdown::Both);
            let _reset = sockopt::socket_error(file)?;
        }
        Ok(())
    }

    /// Discards what has arrived, on a socket that polls as readable.
    pub fn discard_input(&self, file: &OwnedFd) -> io::Result<()> {
        match self {
            Self::Listener => {
                for _ in 0..MAX_DRAINED {
                    if !super::readiness(file)?.contains(rustix::event::PollFlags::IN) {
                        break;
                    }
                    net::accept(file)?;
                }
                Ok(())
            }
            Self::Datagram => {
                drain_errors(file)?;
                let _refusal = sockopt::socket_error(file)?;
                drain(file)
            }
            _ => drain(file),
        }
    }

    /// Makes sure that nothing written by the last request is still on its way.
    pub fn settle(&self, file: &OwnedFd) -> Result<()> {
        const STEP: &str = "drain a socket";
        match self {
            Self::Link { far_end, at_rest } => {
                for _ in 0..MAX_WAIT_MS {
                    let arrived = in_flight(file, far_end).step(STEP)? == *at_rest;
                    drain(file).and_then(|()| drain(far_end)).step(STEP)?;
                    if arrived {
                        return Ok(());
                    }
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            // A datagram counts as unsent until the device has taken it.
            Self::Datagram | Self::Plain => {
                for _ in 0..MAX_WAIT_MS {
                    if !unsent_bytes(file).is_ok_and(|count| count > 0) {
                        return Ok(());
                    }
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            _ => return Ok(()),
        }
        irreversible!(
            "the request left unsent data in a socket that init opened; open it in the handler instead"
        )
    }
}

/// Whether a socket is an empty stream whose peer has gone. It polls as readable for ever, and every
/// JVM keeps one.
pub(super) fn is_at_end(file: &OwnedFd) -> io::Result<bool> {
    Ok(sockopt::socket_type(file)? == SocketType::STREAM
        && super::readiness(file)?.contains(rustix::event::PollFlags::HUP)
        && !sockopt::socket_acceptconn(file)?
        && rustix::io::ioctl_fionread(file)? == 0)
}

/// Connects a cut socket afresh.
pub(super) fn reconnect(file: &OwnedFd, peer: SocketAddr) -> io::Result<()> {
    net::connect_unspec(file)?;
    match net::connect(file, &peer) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Binds a UDP socket now. Otherwise its first `sendto` would, which no rewind can undo.
pub(super) fn bind_if_unbound(file: &OwnedFd) -> io::Result<()> {
    match SocketAddr::try_from(net::getsockname(file)?) {
        Ok(any) if any.port() == 0 => Ok(net::bind(file, &any)?),
        _ => Ok(()),
    }
}

/// The bytes written but not yet arrived in each direction, each plus a constant offset.
fn in_flight(near: impl AsFd, far: impl AsFd) -> io::Result<(u64, u64)> {
    let (near_written, near_arrived) = tcp_totals(near)?;
    let (far_written, far_arrived) = tcp_totals(far)?;
    let outward = near_written.wrapping_sub(far_arrived);
    let inward = far_written.wrapping_sub(near_arrived);
    Ok((outward, inward))
}

/// Empties the error queue, where `IP_RECVERR` keeps each datagram that caused an error.
fn drain_errors(socket: impl AsFd) -> io::Result<()> {
    for _ in 0..MAX_DRAINED {
        let flags = RecvFlags::ERRQUEUE | RecvFlags::DONTWAIT;
        match net::recv(&socket, &mut [0; 1], flags) {
            Ok(_) => {}
            Err(Errno::AGAIN) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

fn drain(socket: impl AsFd) -> io::Result<()> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); 16 * 1024];
    for _ in 0..MAX_DRAINED {
        match net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => break,
            Ok((_, 0)) if sockopt::socket_type(&socket)? == SocketType::STREAM => break,
            // These errors only report the fate of an earlier datagram.
            Ok(_) | Err(Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::NETUNREACH) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::net::UdpSocket;
    use std::os::fd::AsRawFd;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;

    #[test]
    fn queued_errors_are_discarded() {
        let [socket, deaf] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        // Connected to itself, the socket keeps its port and refuses all other senders.
        deaf.connect(deaf.local_addr().unwrap()).unwrap();
        let (fd, on) = (socket.as_raw_fd(), 1_i32);
        // SAFETY: the kernel reads the four bytes of `on`.
        let set = unsafe {
            libc::setsockopt(
                fd,
                libc::SOL_IP,
                libc::IP_RECVERR,
                (&raw const on).cast(),
                4,
            )
        };
        assert_eq!(set, 0);
        socket
            .send_to(b"secret", deaf.local_addr().unwrap())
            .unwrap();
        let file = OwnedFd::from(socket);
        let patience = Timespec {
            tv_sec: 10,
            tv_nsec: 0,
        };
        assert_eq!(
            poll(&mut [PollFd::new(&file, PollFlags::ERR)], Some(&patience)),
            Ok(1)
        );
        Socket::Datagram.discard_input(&file).unwrap();
        let left = net::recv(&file, &mut [0; 8], RecvFlags::ERRQUEUE);
        assert_eq!(left, Err(Errno::AGAIN));
    }
}
