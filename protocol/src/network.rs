//! A guest's network. Every guest has the same addresses, so a clone needs no change.
//!
//! They are from the block that RFC 7335 keeps for links with a translator at the far end,
//! so they hide no real host.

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
/// See [`GATEWAY`].
pub const API_PORT: u16 = 9001;
/// After a [`Station`]'s datagram to this port of [`GATEWAY`], no reply to its earlier datagrams
/// is put on the link. Nothing answers it.
pub const FORGET_PORT: u16 = 9002;
/// The guest's interface. It has no ARP: whatever it sends is for the gateway.
pub const INTERFACE: &str = "eth0";
/// Large, since the cost of the link is by the frame.
pub const MTU: u16 = 65_520;

/// Locally administered and unicast. It is long, since some backends leave a guest's own address
/// to chance.
const STATION_PREFIX: [u8; 4] = [0x02, 0xfc, 0xfa, 0xa5];

/// One of the sandboxes that share a guest's link. All are [`GUEST`], so only their MAC addresses
/// tell them apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Station {
    /// Which of the guest's functions it runs.
    pub function: u8,
    /// Which of that function's sandboxes it is.
    pub sandbox: u8,
}

impl Station {
    /// The address of the sandbox's interface.
    pub fn mac(self) -> [u8; 6] {
        let [a, b, c, d] = STATION_PREFIX;
        [a, b, c, d, self.function, self.sandbox]
    }

    /// None if the address is no station's.
    pub fn of_mac(mac: [u8; 6]) -> Option<Station> {
        let [prefix @ .., function, sandbox] = mac;
        (prefix == STATION_PREFIX).then_some(Self { function, sandbox })
    }
}

/// Gives the host, wherever `words` have its address and a port, the name that functions use.
pub fn by_name(words: &str) -> String {
    words.replace(&format!("{HOST}:"), &format!("{HOST_NAME}:"))
}
