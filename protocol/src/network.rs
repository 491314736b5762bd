//! A guest's network. Every guest has the same addresses, so a clone needs no change.
//!
//! The addresses come from the block that RFC 7335 reserves for links with a translator at the far
//! end, so they hide no real host.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The function's own address.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
/// The daemon's end of the link, which serves DNS, and Lambda's Invoke on [`API_PORT`].
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
/// Stands for the host's loopback address, as far as a function's rules allow.
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 3);
/// The name of [`HOST`].
pub const HOST_NAME: &str = "host.fcfaas.internal";
/// A guest's `/etc/resolv.conf`, which names [`GATEWAY`].
pub const RESOLV_CONF: &str = "nameserver 192.0.0.1\n";
/// The port of [`GATEWAY`] that serves Lambda's Invoke.
pub const API_PORT: u16 = 9001;
/// A datagram to this port of [`GATEWAY`] makes the gateway drop all replies to the sending
/// [`Station`]'s earlier datagrams. It gets no answer.
pub const FORGET_PORT: u16 = 9002;
/// The guest's interface. It has no ARP: whatever it sends is for the gateway.
pub const INTERFACE: &str = "eth0";
/// The link's MTU in bytes. It is large because the link's cost is per frame.
pub const MTU: u16 = 65_520;

/// The start of each station's MAC address: locally administered and unicast. It is four bytes long
/// so that the random address which some backends give a guest will not match.
const STATION_PREFIX: [u8; 4] = [0x02, 0xfc, 0xfa, 0xa5];

/// One of the sandboxes that share a guest's link. All are [`GUEST`], so only their MAC addresses
/// tell them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Station {
    /// The index of the sandbox's function within the guest.
    pub function: u8,
    /// The index of the sandbox among that function's sandboxes.
    pub sandbox: u8,
}

impl Station {
    /// The MAC address of the sandbox's interface.
    pub fn mac(self) -> [u8; 6] {
        let [a, b, c, d] = STATION_PREFIX;
        [a, b, c, d, self.function, self.sandbox]
    }

    /// The station that has this MAC address, if any.
    pub fn of_mac(mac: [u8; 6]) -> Option<Station> {
        let [prefix @ .., function, sandbox] = mac;
        (prefix == STATION_PREFIX).then_some(Self { function, sandbox })
    }
}

/// Replaces [`HOST`] with [`HOST_NAME`] wherever a port follows it in `words`.
pub fn by_name(words: &str) -> String {
    words.replace(&format!("{HOST}:"), &format!("{HOST_NAME}:"))
}
