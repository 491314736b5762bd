//! A guest's network. Every guest has the same addresses, so a clone needs no change.
//!
//! They are from the block that RFC 7335 keeps for links with a translator at the far end,
//! so they hide no real host.

use std::net::Ipv4Addr;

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
/// The guest's interface. It has no ARP: whatever it sends is for the gateway.
pub const INTERFACE: &str = "eth0";
/// Large, since the cost of the link is by the frame.
pub const MTU: u16 = 65_520;
