//! The sandbox's network namespace: loopback, and perhaps the guest's interface.

mod closing;
mod netlink;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use fcfaas_protocol::network::{GATEWAY, GUEST, INTERFACE, MTU};

pub(crate) use self::closing::ClosingConnections;
use self::netlink::Netlink;

/// The default is two segments at this MTU, so a sender would stop for each acknowledgement.
/// These are limits, and take memory only while data waits to be read.
const RECEIVE_BUFFER_BYTES: &str = "4096 524288 4194304";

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

    /// Brings it into the current namespace, as the way to everywhere.
    pub fn install(self) -> io::Result<()> {
        let here = File::open("/proc/self/ns/net")?;
        self.home.move_link(self.index, here.as_fd())?;
        let netlink = Netlink::open()?;
        let index = netlink.index_of(INTERFACE)?;
        // It is still down. With IPv6, it would announce itself as it came up.
        netlink.make_direct(index, MTU)?;
        match set(&format!("ipv6/conf/{INTERFACE}/disable_ipv6"), "1") {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
        set("ipv4/tcp_rmem", RECEIVE_BUFFER_BYTES)?;
        // Its cookies, and a path's MTU, would be remembered by peer.
        set("ipv4/tcp_fastopen", "0")?;
        set("ipv4/ip_no_pmtu_disc", "2")?;
        netlink.add_address(index, GUEST)?;
        netlink.raise(index)?;
        // Without a gateway, the table of neighbours would list every request's peers.
        netlink.add_default_route(index, GATEWAY)
    }
}

/// Readies the current namespace, which is new.
pub(crate) fn set_up_loopback() -> io::Result<()> {
    let netlink = Netlink::open()?;
    netlink.raise(netlink.index_of("lo")?)?;
    // The kernel must not remember one request's connections into the next.
    set("ipv4/tcp_max_tw_buckets", "0")?;
    set("ipv4/tcp_no_metrics_save", "1")
}

fn set(setting: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{setting}"), value)
}
