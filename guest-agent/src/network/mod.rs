//! The sandbox's network namespace: loopback, and perhaps the guest's interface.

mod namespace;
mod netlink;
mod sockets;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fcfaas_protocol::network::{GATEWAY, GUEST, INTERFACE, MTU, Station};

pub(crate) use self::namespace::Network;
use self::netlink::Netlink;
pub(crate) use self::sockets::OpenConnection;

/// The value of `tcp_rmem`. The default holds two segments at this MTU, so a sender would stop for
/// each acknowledgement. The buffers take memory only while data waits to be read.
const RECEIVE_BUFFER_BYTES: &str = "4096 524288 4194304";
const NEW_STATION: &CStr = c"station";
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(30);

/// The guest's interface, while it is still in the agent's namespace.
pub(crate) struct Interface {
    home: Netlink,
    index: u32,
}

impl Interface {
    pub fn find() -> io::Result<Self> {
        let home = Netlink::open()?;
        let index = home.index_of(INTERFACE)?;
        Ok(Self { home, index })
    }

    /// Sets the interface up to carry the frames of a workflow's sandboxes, and none of its own.
    pub fn share(self) -> io::Result<()> {
        disable_arp_and_ipv6(&self.home, self.index)?;
        self.home.raise(self.index)
    }

    /// Moves the interface into the current namespace, as the default route. A station gets a
    /// macvlan on top of the interface instead.
    fn install(self, station: Option<Station>) -> io::Result<()> {
        let here = File::open("/proc/self/ns/net")?;
        let netlink = Netlink::open()?;
        if let Some(station) = station {
            // Use a temporary name, as the kernel would take the final one to mean the parent.
            self.home
                .add_macvlan(self.index, NEW_STATION, station.mac(), here.as_fd())?;
            netlink.rename(netlink.index_of(&NEW_STATION.to_string_lossy())?, INTERFACE)?;
        } else {
            self.home.move_link(self.index, here.as_fd())?;
        }
        let index = netlink.index_of(INTERFACE)?;
        disable_arp_and_ipv6(&netlink, index)?;
        set("ipv4/tcp_rmem", RECEIVE_BUFFER_BYTES)?;
        // The kernel would remember Fast Open cookies and path MTUs by peer, across requests.
        set("ipv4/tcp_fastopen", "0")?;
        set("ipv4/ip_no_pmtu_disc", "2")?;
        netlink.add_address(index, GUEST)?;
        raise_with_retries(&netlink, index)?;
        // Without a gateway, the table of neighbours would list every request's peers.
        netlink.add_default_route(index, GATEWAY)
    }
}

/// Call this while the interface is down: with IPv6, it would announce itself as it came up.
fn disable_arp_and_ipv6(netlink: &Netlink, index: u32) -> io::Result<()> {
    netlink.set_mtu_without_arp(index, MTU)?;
    match set(&format!("ipv6/conf/{INTERFACE}/disable_ipv6"), "1") {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Retries while the station's previous sandbox, which the kernel removes late, holds its address.
fn raise_with_retries(netlink: &Netlink, index: u32) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match netlink.raise(index) {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && started.elapsed() < ADDRESS_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(2));
            }
            outcome => return outcome,
        }
    }
}

/// Sets up the current namespace, which must be new.
fn set_up_loopback() -> io::Result<()> {
    let netlink = Netlink::open()?;
    netlink.raise(netlink.index_of("lo")?)?;
    // The kernel must not remember one request's connections into the next.
    set("ipv4/tcp_max_tw_buckets", "0")?;
    set("ipv4/tcp_no_metrics_save", "1")
}

fn set(setting: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{setting}"), value)
}
