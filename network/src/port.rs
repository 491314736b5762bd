//! The place in a gateway where links come and go.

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
/// TCP data waits while there is any backlog, so this bounds only what cannot wait.
const MAX_BACKLOG_BYTES: usize = 512 << 10;

/// The link is used only under the lock, so none is touched once it has been unplugged.
#[derive(Default)]
pub(crate) struct Port(Mutex<State>);

/// One sandbox's way out through the port.
pub(crate) struct Outlet {
    port: Arc<Port>,
    /// None if the link is not shared.
    pub(crate) station: Option<Station>,
    /// How often its own replies have been forgotten. Used only under the port's lock.
    forgettings: AtomicU64,
}

#[derive(Default)]
struct State {
    link: Option<AsyncFd<Link>>,
    /// Where frames go that are for no station.
    guest_mac: [u8; 6],
    /// How often all replies have been forgotten.
    forgettings: u64,
    /// Frames that the link had no room for, and whether each replies to a datagram.
    backlog: VecDeque<(Vec<u8>, bool)>,
    backlog_bytes: usize,
    /// The task that calls `poll_frame`.
    driver: Option<Waker>,
    /// Someone found the backlog in the way, and must be told when it has gone.
    is_awaited: bool,
}

/// The time between two forgettings of a sandbox's replies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Era(u64);

pub(crate) enum Event {
    Frame(usize),
    /// The backlog has gone.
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

    /// [`Status::Full`] is followed by [`Event::Room`].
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

    /// Fills in the Ethernet header. With no link, or too long a backlog, the frame is lost.
    pub(crate) fn send(&self, to: Option<Station>, frame: &mut [u8]) {
        lock(&self.0).send(to, frame, false);
    }

    /// Ends every sandbox's era.
    pub(crate) fn forget_replies(&self) {
        let mut state = lock(&self.0);
        state.forgettings += 1;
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
                // Such readiness cannot be cleared, so to wait for it again would spin.
                _ if readiness.ready().is_read_closed() => break,
                Ok(0) => {}
                Err(_) => readiness.clear_ready(),
            }
        }
        Poll::Pending
    }
}

impl Outlet {
    pub(crate) fn new(port: Arc<Port>, station: Option<Station>) -> Self {
        Self {
            port,
            station,
            forgettings: AtomicU64::new(0),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.port.status()
    }

    pub(crate) fn send(&self, frame: &mut [u8]) {
        self.port.send(self.station, frame);
    }

    pub(crate) fn era(&self) -> Era {
        self.era_in(&lock(&self.port.0))
    }

    /// Sends the reply to a datagram, unless that datagram's era is over.
    pub(crate) fn send_reply(&self, era: Era, frame: &mut [u8]) {
        let mut state = lock(&self.port.0);
        if self.era_in(&state) == era {
            state.send(self.station, frame, true);
        }
    }

    /// Ends this sandbox's era alone.
    pub(crate) fn forget_replies(&self) {
        let mut state = lock(&self.port.0);
        self.forgettings.fetch_add(1, Ordering::Relaxed);
        let mac = state.mac_of(self.station);
        state.drop_replies(|frame| EthernetFrame::new_unchecked(frame).dst_addr() == mac);
    }

    fn era_in(&self, state: &State) -> Era {
        Era(state.forgettings + self.forgettings.load(Ordering::Relaxed))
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
