//! The guest's side of a TCP flow: one smoltcp socket, with an interface of its own so that
//! a segment costs the same however many flows there are.
//!
//! smoltcp 0.12 has no zero-window probe, stops its retransmission timer when a flow is half
//! closed, and has keep-alives whose one byte can land in a gap of the stream. So this module
//! follows the sequence numbers, and makes its own probes and resets.

use std::io;
use std::time::Duration;

use memmap2::MmapMut;
use self_cell::{MutBorrow, self_cell};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr, TcpControl, TcpRepr, TcpSeqNumber};

use super::device::FlowDevice;
use crate::frames::{EmptySegment, Syn};
use crate::packet::Ends;
use crate::port::FrameWriter;

/// How far a sequence number may be from the expected one. This is far beyond any window, and far
/// short of where the order of sequence numbers wraps.
const MAX_DISTANCE: u32 = 1 << 24;
/// The number of duplicate acknowledgements that makes a sender retransmit.
const DUPLICATES: usize = 3;

self_cell!(
    /// The buffers are mapped afresh, so a page costs nothing until it is used.
    struct Sockets {
        owner: MutBorrow<MmapMut>,
        #[not_covariant]
        dependent: SocketSet,
    }
);

pub(super) struct Endpoint {
    ends: Ends,
    interface: Interface,
    sockets: Sockets,
    handle: SocketHandle,
    /// The last acknowledgement and window that went out, with the highest sequence number.
    sent: EmptySegment,
    /// The guest's latest acknowledgement, and the window that came with it.
    acked: Option<(TcpSeqNumber, u16)>,
}

impl Endpoint {
    pub(super) fn accept(ends: Ends, syn: Syn, buffer: usize) -> io::Result<Self> {
        let mut handle = SocketHandle::default();
        let sockets = Sockets::try_new(MutBorrow::new(MmapMut::map_anon(2 * buffer)?), |memory| {
            let (from_guest, to_guest) = memory.borrow_mut().split_at_mut(buffer);
            let mut socket =
                Socket::new(SocketBuffer::new(from_guest), SocketBuffer::new(to_guest));
            socket.set_nagle_enabled(false);
            socket.set_ack_delay(None);
            socket.listen(ends.to.port()).map_err(io::Error::other)?;
            let mut set = SocketSet::new(Vec::with_capacity(1));
            handle = set.add(socket);
            io::Result::Ok(set)
        })?;
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = u64::from_ne_bytes(crate::random()?);
        let mut sent = EmptySegment::default();
        let mut device = FlowDevice {
            incoming: None,
            writer: None,
            sent: &mut sent,
        };
        let mut interface = Interface::new(config, &mut device, now());
        let address = IpCidr::new((*ends.to.ip()).into(), 32);
        interface.update_ip_addrs(|addresses| addresses.extend([address]));
        let mut endpoint = Self {
            ends,
            interface,
            sockets,
            handle,
            sent,
            acked: None,
        };
        endpoint.feed(&ends.guests_syn(syn), None);
        Ok(endpoint)
    }

    pub(super) fn with_socket<T>(&mut self, work: impl FnOnce(&mut Socket) -> T) -> T {
        self.sockets
            .with_dependent_mut(|_, set| work(set.get_mut(self.handle)))
    }

    pub(super) fn state(&mut self) -> State {
        self.with_socket(|socket| socket.state())
    }

    pub(super) fn acked(&self) -> Option<TcpSeqNumber> {
        self.acked.map(|(ack, _)| ack)
    }

    pub(super) fn has_sent_all(&mut self) -> bool {
        let queued = self.with_socket(|socket| socket.send_queue());
        self.acked()
            .is_none_or(|acked| acked + queued <= self.sent.seq)
    }

    pub(super) fn receive(&mut self, packet: &[u8], segment: &TcpRepr, writer: &FrameWriter) {
        let is_near =
            |a: TcpSeqNumber, b: TcpSeqNumber| a.0.wrapping_sub(b.0).unsigned_abs() < MAX_DISTANCE;
        if !matches!(self.sent.ack, Some(expected) if is_near(segment.seq_number, expected)) {
            return;
        }
        if segment.control != TcpControl::Rst
            && let Some(ack) = segment.ack_number
        {
            if !is_near(ack, self.sent.seq) || ack > self.sent.seq {
                return;
            }
            if self.acked().is_none_or(|acked| acked <= ack) {
                self.acked = Some((ack, segment.window_len));
            }
        }
        self.feed(packet, Some(writer));
    }

    fn feed(&mut self, packet: &[u8], writer: Option<&FrameWriter>) {
        let mut device = FlowDevice {
            incoming: Some(packet),
            writer,
            sent: &mut self.sent,
        };
        self.sockets.with_dependent_mut(|_, set| {
            self.interface.poll_ingress_single(now(), &mut device, set)
        });
    }

    /// Sends one segment, if there is one to send.
    pub(super) fn transmit(&mut self, writer: &FrameWriter) -> bool {
        let mut device = FlowDevice {
            incoming: None,
            writer: Some(writer),
            sent: &mut self.sent,
        };
        let egress = self
            .sockets
            .with_dependent_mut(|_, set| self.interface.poll_egress(now(), &mut device, set));
        egress == PollResult::SocketStateChanged
    }

    /// The time until smoltcp's next timer. Call it only when [`Self::transmit`] has nothing left:
    /// smoltcp panics if the guest has overrun a window and that is not yet acknowledged.
    pub(super) fn next_timer(&mut self) -> Option<Duration> {
        let delay = self
            .sockets
            .with_dependent_mut(|_, set| self.interface.poll_delay(now(), set));
        delay.map(Duration::from)
    }

    /// Makes the guest answer with its window, or with a reset if it has dropped the flow, and
    /// retransmits unacknowledged data. Call it only when [`Self::transmit`] has nothing left.
    pub(super) fn probe(&mut self, writer: &FrameWriter) {
        let (Some((acked, window)), Some(expected)) = (self.acked, self.sent.ack) else {
            return;
        };
        let seq = acked - 1;
        let probe = EmptySegment { seq, ..self.sent };
        writer.send(&mut self.ends.segment(TcpControl::None, probe));
        if acked < self.sent.seq {
            // A change of window restarts smoltcp's count of duplicates.
            for window in [window ^ 1].into_iter().chain([window; 1 + DUPLICATES]) {
                let ack = EmptySegment {
                    seq: expected,
                    ack: Some(acked),
                    window,
                };
                self.feed(&self.ends.guests_ack(ack), None);
            }
        }
    }

    /// Makes the guest retransmit its lost segments without waiting for its timer.
    pub(super) fn ask_for_lost(&self, writer: &FrameWriter) {
        if self.acked.is_some() {
            for _ in 0..=DUPLICATES {
                writer.send(&mut self.ends.segment(TcpControl::None, self.sent));
            }
        }
    }

    /// Resets for both sequence numbers that the guest most likely expects. If it expects one
    /// between them, it sends an acknowledgement, and is reset as for any unknown flow.
    pub(super) fn resets(&self) -> Vec<Vec<u8>> {
        let mut frames = vec![self.ends.segment(TcpControl::Rst, self.sent)];
        let behind = self.acked().filter(|acked| *acked != self.sent.seq);
        frames.extend(behind.map(|acked| self.ends.reset(acked)));
        frames
    }

    pub(super) fn has_answered(&self) -> bool {
        self.sent.ack.is_some()
    }
}

/// Monotonic time. smoltcp's own `Instant::now` follows the wall clock, which can jump.
fn now() -> Instant {
    std::time::Instant::now().into()
}
