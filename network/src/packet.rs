//! Reads a guest's frames.

use std::net::SocketAddrV4;

use fcfaas_protocol::network::GUEST;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN, IpProtocol, Ipv4Packet,
    Ipv4Repr, TcpPacket, TcpRepr, UdpPacket,
};

/// Room for the longest IP packet, which segmentation offload can make.
pub(crate) const MAX_FRAME: usize = ETHERNET_HEADER_LEN + (1 << 16);

/// The guest's port and the destination, which identify a flow within one sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ends {
    pub(crate) guest_port: u16,
    pub(crate) to: SocketAddrV4,
}

pub(crate) struct Packet<'a> {
    pub(crate) mac: [u8; 6],
    pub(crate) ends: Ends,
    /// The packet, from its IP header on.
    pub(crate) bytes: &'a [u8],
    pub(crate) content: Content<'a>,
}

pub(crate) enum Content<'a> {
    Tcp(TcpRepr<'a>),
    Udp(&'a [u8]),
}

/// Takes whole TCP and UDP packets from the guest's address. Offloads leave checksums unfinished,
/// so those are not verified.
pub(crate) fn parse(frame: &[u8]) -> Option<Packet<'_>> {
    let unverified = ChecksumCapabilities::ignored();
    let frame = EthernetFrame::new_checked(frame).ok()?;
    let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
    let header = Ipv4Repr::parse(&ip, &unverified).ok()?;
    let is_whole = usize::from(ip.header_len()) >= IPV4_HEADER_LEN
        && !ip.more_frags()
        && ip.frag_offset() == 0;
    if frame.ethertype() != EthernetProtocol::Ipv4 || header.src_addr != GUEST || !is_whole {
        return None;
    }
    let (guest_port, port, content) = match header.next_header {
        IpProtocol::Tcp => {
            let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
            let tcp =
                TcpRepr::parse(&tcp, &GUEST.into(), &header.dst_addr.into(), &unverified).ok()?;
            (tcp.src_port, tcp.dst_port, Content::Tcp(tcp))
        }
        IpProtocol::Udp => {
            let udp = UdpPacket::new_checked(ip.payload()).ok()?;
            (udp.src_port(), udp.dst_port(), Content::Udp(udp.payload()))
        }
        _ => return None,
    };
    (guest_port != 0 && port != 0).then_some(Packet {
        mac: frame.src_addr().0,
        ends: Ends {
            guest_port,
            to: SocketAddrV4::new(header.dst_addr, port),
        },
        bytes: frame.payload(),
        content,
    })
}
