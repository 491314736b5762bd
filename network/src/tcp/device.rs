//! The device through which smoltcp takes and sends a flow's packets.

use std::cell::RefCell;

use fcfaas_protocol::network::MTU;
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, TcpOption, TcpPacket};

use crate::frames::EmptySegment;
use crate::packet::MAX_FRAME;
use crate::port::FrameWriter;

thread_local! {
    static FRAME: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_FRAME]);
}

/// The window as later segments must state it. A SYN's is unscaled, so it would promise too much.
fn scaled_window(tcp: &TcpPacket<&[u8]>) -> u16 {
    let mut options = if tcp.syn() { tcp.options() } else { &[] };
    while let Ok((rest, option)) = TcpOption::parse(options) {
        if let TcpOption::WindowScale(shift) = option {
            return tcp.window_len() >> shift;
        }
        options = rest;
    }
    tcp.window_len()
}

/// smoltcp's device for one call: it supplies at most one packet, and sends without queueing.
pub(super) struct FlowDevice<'a> {
    pub(super) incoming: Option<&'a [u8]>,
    pub(super) writer: Option<&'a FrameWriter>,
    pub(super) sent: &'a mut EmptySegment,
}

pub(super) struct Incoming<'a>(&'a [u8]);

pub(super) struct Outgoing<'a>(Option<&'a FrameWriter>, &'a mut EmptySegment);

impl phy::Device for FlowDevice<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        let incoming = Incoming(self.incoming.take()?);
        Some((incoming, Outgoing(self.writer, self.sent)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.writer, self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU.into();
        capabilities.checksum.ipv4 = Checksum::Tx;
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let Self(writer, sent) = self;
        FRAME.with_borrow_mut(|frame| {
            let frame = &mut frame[..ETHERNET_HEADER_LEN + length];
            let result = write(&mut frame[ETHERNET_HEADER_LEN..]);
            let Some(writer) = writer else { return result };
            if let Ok(tcp) = TcpPacket::new_checked(&frame[ETHERNET_HEADER_LEN + IPV4_HEADER_LEN..])
                && !tcp.rst()
            {
                let end = tcp.seq_number() + tcp.segment_len();
                let seq = if sent.ack.is_some() {
                    sent.seq.max(end)
                } else {
                    end
                };
                *sent = EmptySegment {
                    seq,
                    ack: Some(tcp.ack_number()),
                    window: scaled_window(&tcp),
                };
            }
            writer.send(frame);
            result
        })
    }
}
