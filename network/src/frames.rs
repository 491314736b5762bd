//! Builds frames for a guest, and the packets that smoltcp is fed in a guest's name.

use std::net::Ipv4Addr;

use fcfaas_protocol::network::{GATEWAY, GUEST, MTU};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet,
    IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber, UDP_HEADER_LEN,
    UdpPacket, UdpRepr,
};

use crate::packet::{Ends, Packet};

const ICMP_HEADER_LEN: usize = 8;

/// Builds an IPv4 frame. Its Ethernet header is left blank, for the port to fill.
fn frame(
    (src_addr, dst_addr): (Ipv4Addr, Ipv4Addr),
    next_header: IpProtocol,
    payload_len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Vec<u8> {
    let mut frame = vec![0; ETHERNET_HEADER_LEN + IPV4_HEADER_LEN + payload_len];
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    let header = Ipv4Repr {
        src_addr,
        dst_addr,
        next_header,
        payload_len,
        hop_limit: 64,
    };
    header.emit(&mut ip, &ChecksumCapabilities::default());
    fill(ip.payload_mut());
    frame
}

/// A TCP segment with no data.
#[derive(Clone, Copy, Default)]
pub(crate) struct EmptySegment {
    pub(crate) seq: TcpSeqNumber,
    pub(crate) ack: Option<TcpSeqNumber>,
    pub(crate) window: u16,
}

impl EmptySegment {
    fn repr(self, src_port: u16, dst_port: u16, control: TcpControl) -> TcpRepr<'static> {
        TcpRepr {
            src_port,
            dst_port,
            control,
            seq_number: self.seq,
            ack_number: self.ack,
            window_len: self.window,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        }
    }
}

fn tcp_frame(from: Ipv4Addr, to: Ipv4Addr, tcp: &TcpRepr) -> Vec<u8> {
    frame((from, to), IpProtocol::Tcp, tcp.buffer_len(), |bytes| {
        let mut packet = TcpPacket::new_unchecked(bytes);
        let checksums = ChecksumCapabilities::default();
        tcp.emit(&mut packet, &from.into(), &to.into(), &checksums);
    })
}

/// The fields of a guest's SYN, kept while the outward connection is made.
#[derive(Clone, Copy)]
pub(crate) struct Syn {
    pub(crate) seq: TcpSeqNumber,
    pub(crate) window: u16,
    pub(crate) window_scale: Option<u8>,
    pub(crate) max_segment: Option<u16>,
}

/// The start of a guest's packet, by which its kernel matches an ICMP error to a socket.
pub(crate) struct QuotedHeaders(Vec<u8>);

impl QuotedHeaders {
    pub(crate) fn of(packet: &Packet) -> Self {
        const LONGEST_IP_HEADER: usize = 60;
        Self(packet.bytes[..packet.bytes.len().min(LONGEST_IP_HEADER + 8)].to_vec())
    }

    pub(crate) fn unreachable(&self, what: Icmpv4DstUnreachable) -> Vec<u8> {
        let length = ICMP_HEADER_LEN + self.0.len();
        frame((GATEWAY, GUEST), IpProtocol::Icmp, length, |bytes| {
            bytes[ICMP_HEADER_LEN..].copy_from_slice(&self.0);
            let mut icmp = Icmpv4Packet::new_unchecked(bytes);
            icmp.set_msg_type(Icmpv4Message::DstUnreachable);
            icmp.set_msg_code(what.into());
            icmp.fill_checksum();
        })
    }
}

impl Ends {
    pub(crate) fn segment(self, control: TcpControl, empty: EmptySegment) -> Vec<u8> {
        let tcp = empty.repr(self.to.port(), self.guest_port, control);
        tcp_frame(*self.to.ip(), GUEST, &tcp)
    }

    /// The reset that answers a SYN.
    pub(crate) fn refusal(self, syn: TcpSeqNumber) -> Vec<u8> {
        let (seq, ack, window) = (TcpSeqNumber(0), Some(syn + 1), 0);
        self.segment(TcpControl::Rst, EmptySegment { seq, ack, window })
    }

    pub(crate) fn reset(self, seq: TcpSeqNumber) -> Vec<u8> {
        let (ack, window) = (None, 0);
        self.segment(TcpControl::Rst, EmptySegment { seq, ack, window })
    }

    /// A UDP frame for the guest, or `None` if `data` is too long for the link.
    pub(crate) fn datagram(self, data: &[u8]) -> Option<Vec<u8>> {
        let (from, length) = (*self.to.ip(), UDP_HEADER_LEN + data.len());
        let header = UdpRepr {
            src_port: self.to.port(),
            dst_port: self.guest_port,
        };
        (IPV4_HEADER_LEN + length <= MTU.into()).then(|| {
            frame((from, GUEST), IpProtocol::Udp, length, |bytes| {
                header.emit(
                    &mut UdpPacket::new_unchecked(bytes),
                    &from.into(),
                    &GUEST.into(),
                    data.len(),
                    |payload| payload.copy_from_slice(data),
                    &ChecksumCapabilities::default(),
                );
            })
        })
    }

    /// An IP packet with an acknowledgement, as the guest would send it.
    pub(crate) fn guests_ack(self, empty: EmptySegment) -> Vec<u8> {
        self.guests(&empty.repr(self.guest_port, self.to.port(), TcpControl::None))
    }

    /// An IP packet with the guest's SYN. It leaves out selective acknowledgements, whose
    /// arithmetic in smoltcp can overflow, and raises a tiny segment size, which would waste CPU.
    pub(crate) fn guests_syn(self, syn: Syn) -> Vec<u8> {
        let empty = EmptySegment {
            seq: syn.seq,
            ack: None,
            window: syn.window,
        };
        self.guests(&TcpRepr {
            window_scale: syn.window_scale,
            max_seg_size: syn.max_segment.map(|size| size.max(536)),
            ..empty.repr(self.guest_port, self.to.port(), TcpControl::Syn)
        })
    }

    fn guests(self, tcp: &TcpRepr) -> Vec<u8> {
        tcp_frame(GUEST, *self.to.ip(), tcp).split_off(ETHERNET_HEADER_LEN)
    }
}
