//! Network namespaces that hold one tap each.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, panic, process, thread};

use fcfaas_protocol::network::{INTERFACE, MTU};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with, sockopt};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::link::QUEUE_BYTES;
use crate::{Link, sys};

/// The tap in a namespace from [`Namespace::for_vmm`].
pub const TAP_NAME: &str = "tap0";

/// A network namespace that only a descriptor holds, so that no crash leaves it behind.
///
/// It has no address and no IPv6, so its kernel never sends a frame. Making one needs root,
/// and blocks.
#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    /// Makes a namespace with the tap [`TAP_NAME`], which a VMM opens after [`Self::hand_tap_to`].
    pub fn for_vmm() -> io::Result<(Namespace, Link)> {
        Self::create(|| {
            sys::persist(sys::open_tap(TAP_NAME)?)?;
            // With no protocol the socket takes no frames yet, so binding it does not wait for RCU.
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let packets = socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?;
            sys::set_mtu(packets.as_fd(), TAP_NAME, MTU)?;
            sys::raise_without_arp(packets.as_fd(), TAP_NAME)?;
            sys::enable_packet_option(packets.as_fd(), libc::PACKET_QDISC_BYPASS)?;
            sockopt::set_socket_recv_buffer_size_force(&packets, QUEUE_BYTES)?;
            sockopt::set_socket_send_buffer_size_force(&packets, QUEUE_BYTES)?;
            // A socket that is bound to one protocol sees no outgoing frames, such as its own.
            let index = netdevice::name_to_index(&packets, TAP_NAME)?;
            sys::bind_to_ipv4(packets.as_fd(), index)?;
            Ok(packets)
        })
    }

    /// Makes a namespace with the tap [`INTERFACE`], left down for the agent to move and set up.
    pub fn for_sandbox() -> io::Result<(Namespace, Link)> {
        Self::create(|| {
            let tap = sys::open_tap(INTERFACE)?;
            sys::set_mtu(UnixDatagram::unbound()?.as_fd(), INTERFACE, MTU)?;
            Ok(tap)
        })
    }

    /// Lets this user open the tap. Some kernels keep a tap that has no owner for root.
    pub fn hand_tap_to(&self, user: u32) -> io::Result<()> {
        on_own_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            // A child that was forked while the tap was made holds it until its `exec`.
            for _ in 0..1000 {
                match sys::open_tap(TAP_NAME) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        thread::sleep(Duration::from_millis(1));
                    }
                    tap => return sys::set_owner(tap?, user),
                }
            }
            Err(io::ErrorKind::ResourceBusy.into())
        })
    }

    /// A path by which root's other processes can open the namespace, while this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd()).into()
    }

    fn create(set_up: fn() -> io::Result<OwnedFd>) -> io::Result<(Namespace, Link)> {
        on_own_thread(|| {
            sys::unshare_network()?;
            match fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") {
                // A kernel without IPv6 lacks the file.
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            let namespace = Self(File::open("/proc/thread-self/ns/net")?);
            Ok((namespace, Link::new(set_up()?)))
        })
    }
}

/// Runs `work` on a new thread, so that no other thread ever changes its namespace.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        let joined = thread.join();
        joined.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}
