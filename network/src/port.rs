//! The gateway's attachment point for a link, which queues frames while the link is full.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use fcfaas_protocol::network::Station;
use smoltcp::wire::{EthernetAddress, EthernetFrame, EthernetProtocol};
use tokio::io::unix::AsyncFd;

use crate::{Link, lock, sys};

const GATEWAY_MAC: EthernetAddress = EthernetAddress([2, 0, 192, 0, 0, 1]);
/// Bounds the frames that cannot wait. TCP data is held back while there is any backlog.
const MAX_BACKLOG_BYTES: usize = 512 << 10;

/// The link is used only under this lock, so nothing touches a link after it is unplugged.
#[derive(Default)]
pub(crate) struct Port(Mutex<State>);

/// Sends one sandbox's frames through the port.
pub(crate) struct FrameWriter {
    port: Arc<Port>,
    /// The sandbox's station, or `None` if the link is not shared.
    pub(crate) station: Option<Station>,
    /// How often this sandbox's replies have been forgotten. Used only under the port's lock.
    forget_count: AtomicU64,
}

#[derive(Default)]
struct State {
    link: Option<AsyncFd<Link>>,
    /// The destination of frames when the link is not shared.
    guest_mac: [u8; 6],
    /// How often all replies have been forgotten.
    forget_count: u64,
    /// Frames that the link had no room for, and whether each replies to a datagram.
    backlog: VecDeque<(Vec<u8>, bool)>,
    backlog_bytes: usize,
    /// The task that calls `poll_frame`.
    driver: Option<Waker>,
    /// Whether a sender found the link full, and so waits for [`Event::Room`].
    is_awaited: bool,
}

/// Changes each time that a sandbox's pending replies are forgotten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReplyEpoch(u64);

pub(crate) enum Event {
    Frame(usize),
    /// The backlog is now empty.
    Room,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Unplugged,
    Full,
    Ready,
}

impl Port {
    pub(crate) fn plug(&self, link: Link) -> io::Result<()> {
        self.unplug();
        let mut state = lock(&self.0);
        state.link = Some(sys::register(link)?);
        state.wake_driver();
        Ok(())
    }

    pub(crate) fn unplug(&self) {
        let mut state = lock(&self.0);
        state.link = None;
        state.backlog = VecDeque::new();
        state.backlog_bytes = 0;
    }

    pub(crate) fn answer_to(&self, mac: [u8; 6]) {
        lock(&self.0).guest_mac = mac;
    }

    pub(crate) fn guest_mac(&self) -> [u8; 6] {
        lock(&self.0).guest_mac
    }

    /// After this returns [`Status::Full`], [`Event::Room`] will follow.
    pub(crate) fn status(&self) -> Status {
        let mut state = lock(&self.0);
        if state.link.is_none() {
            Status::Unplugged
        } else if state.backlog.is_empty() {
            Status::Ready
        } else {
            state.is_awaited = true;
            Status::Full
        }
    }

    /// Fills in the Ethernet header, and sends. With no link or a full backlog, the frame is lost.
    pub(crate) fn send(&self, to: Option<Station>, frame: &mut [u8]) {
        lock(&self.0).send(to, frame, false);
    }

    /// Drops the replies, queued or still to come, to every sandbox's earlier datagrams.
    pub(crate) fn forget_replies(&self) {
        let mut state = lock(&self.0);
        state.forget_count += 1;
        state.drop_replies(|_| true);
    }

    /// A frame that has arrived, whether or not the runtime has noticed it.
    pub(crate) fn read_now(&self, frame: &mut [u8]) -> Option<usize> {
        lock(&self.0).link.as_ref()?.get_ref().read(frame).ok()
    }

    pub(crate) fn poll_frame(&self, cx: &mut Context, frame: &mut [u8]) -> Poll<Event> {
        let state = &mut *lock(&self.0);
        state.driver.get_or_insert_with(|| cx.waker().clone());
        if state.poll_flush(cx).is_ready() && state.is_awaited {
            state.is_awaited = false;
            return Poll::Ready(Event::Room);
        }
        let Some(link) = &state.link else {
            return Poll::Pending;
        };
        while let Ok(mut readiness) = ready!(link.poll_read_ready(cx)) {
            match link.get_ref().read(frame) {
                Ok(length @ 1..) => return Poll::Ready(Event::Frame(length)),
                // A closed link always polls as ready, so waiting for it again would spin.
                _ if readiness.ready().is_read_closed() => break,
                Ok(0) => {}
                Err(_) => readiness.clear_ready(),
            }
        }
        Poll::Pending
    }
}

impl FrameWriter {
    pub(crate) fn new(port: Arc<Port>, station: Option<Station>) -> Self {
        Self {
            port,
            station,
            forget_count: AtomicU64::new(0),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.port.status()
    }

    pub(crate) fn send(&self, frame: &mut [u8]) {
        self.port.send(self.station, frame);
    }

    pub(crate) fn epoch(&self) -> ReplyEpoch {
        self.epoch_in(&lock(&self.port.0))
    }

    /// Sends the reply to a datagram from `epoch`, unless replies were forgotten since.
    pub(crate) fn send_reply(&self, epoch: ReplyEpoch, frame: &mut [u8]) {
        let mut state = lock(&self.port.0);
        if self.epoch_in(&state) == epoch {
            state.send(self.station, frame, true);
        }
    }

    /// Drops the replies, queued or still to come, to this sandbox's earlier datagrams.
    pub(crate) fn forget_replies(&self) {
        let mut state = lock(&self.port.0);
        self.forget_count.fetch_add(1, Ordering::Relaxed);
        let mac = state.mac_of(self.station);
        state.drop_replies(|frame| EthernetFrame::new_unchecked(frame).dst_addr() == mac);
    }

    fn epoch_in(&self, state: &State) -> ReplyEpoch {
        ReplyEpoch(state.forget_count + self.forget_count.load(Ordering::Relaxed))
    }
}

impl State {
    fn mac_of(&self, station: Option<Station>) -> EthernetAddress {
        EthernetAddress(station.map_or(self.guest_mac, Station::mac))
    }

    fn send(&mut self, to: Option<Station>, frame: &mut [u8], is_reply: bool) {
        let Some(link) = &self.link else { return };
        let mut header = EthernetFrame::new_unchecked(&mut *frame);
        header.set_dst_addr(self.mac_of(to));
        header.set_src_addr(GATEWAY_MAC);
        header.set_ethertype(EthernetProtocol::Ipv4);
        let is_sent = self.backlog.is_empty() && link.get_ref().offer(frame);
        if !is_sent && self.backlog_bytes < MAX_BACKLOG_BYTES {
            self.backlog_bytes += frame.len();
            self.backlog.push_back((frame.to_vec(), is_reply));
            self.wake_driver();
        }
    }

    fn drop_replies(&mut self, is_forgotten: impl Fn(&[u8]) -> bool) {
        if !self.backlog.is_empty() {
            self.backlog
                .retain(|(frame, is_reply)| !(*is_reply && is_forgotten(frame)));
            self.backlog_bytes = self.backlog.iter().map(|(frame, _)| frame.len()).sum();
            self.wake_driver();
        }
    }

    fn wake_driver(&self) {
        if let Some(driver) = &self.driver {
            driver.wake_by_ref();
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<()> {
        while let (Some(link), Some((frame, _))) = (&self.link, self.backlog.front()) {
            if !link.get_ref().offer(frame)
                && let Ok(mut readiness) = ready!(link.poll_write_ready(cx))
                && !readiness.ready().is_write_closed()
            {
                readiness.clear_ready();
                continue;
            }
            self.backlog_bytes -= frame.len();
            self.backlog.pop_front();
        }
        Poll::Ready(())
    }
}
