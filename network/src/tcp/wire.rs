//! The device through which smoltcp takes and sends a flow's packets.

use std::cell::RefCell;

use fcfaas_protocol::network::MTU;
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, TcpOption, TcpPacket};

use crate::frames::Bare;
use crate::packet::MAX_FRAME;
use crate::port::Outlet;

thread_local! {
    static FRAME: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_FRAME]);
}

/// A SYN's window is not scaled, so a later segment that repeated it would promise too much.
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

/// smoltcp's device for one call: at most one packet in, and straight out to the outlet.
pub(super) struct Wire<'a> {
    pub(super) incoming: Option<&'a [u8]>,
    pub(super) outlet: Option<&'a Outlet>,
    pub(super) sent: &'a mut Bare,
}

pub(super) struct Incoming<'a>(&'a [u8]);

pub(super) struct Outgoing<'a>(Option<&'a Outlet>, &'a mut Bare);

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((
            Incoming(self.incoming.take()?),
            Outgoing(self.outlet, self.sent),
        ))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.outlet, self.sent))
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
        let Self(outlet, sent) = self;
        FRAME.with_borrow_mut(|frame| {
            let frame = &mut frame[..ETHERNET_HEADER_LEN + length];
            let result = write(&mut frame[ETHERNET_HEADER_LEN..]);
            let Some(outlet) = outlet else { return result };
            if let Ok(tcp) = TcpPacket::new_checked(&frame[ETHERNET_HEADER_LEN + IPV4_HEADER_LEN..])
                && !tcp.rst()
            {
                let end = tcp.seq_number() + tcp.segment_len();
                let seq = if sent.ack.is_some() {
                    sent.seq.max(end)
                } else {
                    end
                };
                *sent = Bare {
                    seq,
                    ack: Some(tcp.ack_number()),
                    window: scaled_window(&tcp),
                };
            }
            outlet.send(frame);
            result
        })
    }
}
