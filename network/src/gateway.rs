//! One instance's end of the network: hands each frame to its flow.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fcfaas_protocol::network::{FORGET_PORT, GATEWAY, Station};
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;

use crate::function::Function;
use crate::instance::{DNS_CLIENTS_PER_STATION, Instance};
use crate::packet::{self, Content, MAX_FRAME, Packet};
use crate::port::{Event, Status};
use crate::sandbox::Sandbox;
use crate::stations::Stations;
use crate::{Firewall, Hooks, Link, Resets, lock, tcp, udp};

/// The most waiting frames that a detach or a reset reads first, as a guest may never stop sending.
const MAX_CATCH_UP: usize = 1024;
/// How long resets wait for a link that takes no frames.
const RESET_TIMEOUT: Duration = Duration::from_secs(2);
const FORGET: SocketAddrV4 = SocketAddrV4::new(GATEWAY, FORGET_PORT);

thread_local! {
    /// A read buffer for each thread, so that gateways need none of their own.
    static FRAME: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_FRAME]);
}

/// One instance's connections, which outlive its links. Dropping the gateway closes them, after
/// delivering the data that the guest has sent.
pub struct Gateway(Arc<Switch>);

struct Switch {
    instance: Arc<Instance>,
    tcp: Arc<tcp::Flows>,
    udp: Arc<udp::Flows>,
    /// Held from the reading of a frame to its delivery, which keeps frames in order.
    reading: Mutex<Senders>,
    room: Notify,
}

/// The sandboxes at the link's other end.
enum Senders {
    /// One sandbox, with any MAC address.
    Sole(Arc<Sandbox>),
    Shared(Stations),
}

impl Gateway {
    /// A gateway for a guest with one function. Must be called in a tokio runtime.
    pub fn new(firewall: Arc<Firewall>, hooks: Arc<dyn Hooks>) -> Self {
        let instance = Instance::new();
        let sandbox = Sandbox::new(&instance, Function::new(firewall, hooks), None);
        Self::start(instance, Senders::Sole(sandbox))
    }

    /// For a link that [`Station`]s share. `functions` is indexed by [`Station::function`], with
    /// None for one whose network is off. Frames from anyone else are dropped.
    ///
    /// Must be called in a tokio runtime.
    #[expect(
        clippy::type_complexity,
        reason = "the arguments of `new`, for each function"
    )]
    pub fn shared(functions: Vec<Option<(Arc<Firewall>, Arc<dyn Hooks>)>>) -> Self {
        let functions = (functions.into_iter())
            .map(|function| function.map(|(firewall, hooks)| Function::new(firewall, hooks)));
        let stations = Stations::new(functions.collect());
        Self::start(Instance::new(), Senders::Shared(stations))
    }

    fn start(instance: Arc<Instance>, senders: Senders) -> Self {
        let switch = Arc::new(Switch {
            tcp: tcp::Flows::new(instance.clone()),
            udp: udp::Flows::new(instance.clone()),
            instance,
            reading: Mutex::new(senders),
            room: Notify::new(),
        });
        let driven = switch.clone();
        switch.instance.spawn(async move {
            loop {
                poll_fn(|cx| driven.poll_event(cx)).await;
                consume_budget().await;
            }
        });
        Self(switch)
    }

    /// Starts to use a link, in place of any other. A link serves one gateway at a time.
    pub fn attach(&self, link: Link) {
        let instance = &self.0.instance;
        let _runtime = instance.runtime.enter();
        match instance.port.plug(link) {
            Ok(()) => self.0.tcp.resume_all(),
            Err(error) => self
                .0
                .report_to_all(&format!("all traffic: the link is unusable: {error}")),
        }
    }

    /// Stops using the link. Flows wait for the next link, however long it takes.
    pub async fn detach(&self) {
        self.0.catch_up().await;
        self.0.instance.port.unplug();
    }

    /// Resets every TCP flow.
    pub async fn reset_all(&self) {
        self.0.catch_up().await;
        self.0.tcp.reset_all();
        let sent = async {
            loop {
                let room = self.0.room.notified();
                if self.0.instance.port.status() != Status::Full {
                    break;
                }
                room.await;
            }
        };
        // A guest that misses its reset gets one in answer to its next segment.
        let _ = tokio::time::timeout(RESET_TIMEOUT, sent).await;
    }

    /// The frames that would reset the TCP flows, which are left open. Call this while detached, so
    /// that the frames match a snapshot of the guest.
    pub fn resets(&self) -> Resets {
        self.0.tcp.resets()
    }

    /// Tells a clone that the connections which it inherited are dead. It must be attached.
    pub fn send_resets(&self, resets: &Resets) {
        let _reading = lock(&self.0.reading);
        self.0.tcp.send_resets(resets);
    }

    /// Drops all later replies to the datagrams that the guest has sent so far. The datagrams
    /// themselves still go out. On an idle gateway this costs one read.
    pub fn forget_datagrams(&self) {
        let _runtime = self.0.instance.runtime.enter();
        // Drain the link first, or a datagram still on it would count as a later one.
        for _ in 0..MAX_CATCH_UP {
            if !self.0.deliver_waiting() {
                break;
            }
        }
        let _reading = lock(&self.0.reading);
        self.0.udp.forget();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let mut senders = lock(&self.0.reading);
        // The guest's last frames are delivered after the link is gone, so that none is answered.
        let read = |frame: &mut Vec<u8>| {
            let length = self.0.instance.port.read_now(frame)?;
            Some(frame[..length].to_vec())
        };
        let last: Vec<_> = (0..MAX_CATCH_UP)
            .map_while(|_| FRAME.with_borrow_mut(read))
            .collect();
        self.0.instance.close();
        for frame in last {
            self.0.deliver(&mut senders, &frame);
        }
        self.0.tcp.reset_all();
        self.0.udp.forget();
    }
}

impl Switch {
    fn poll_event(&self, cx: &mut Context) -> Poll<()> {
        let mut senders = lock(&self.reading);
        FRAME.with_borrow_mut(|frame| {
            match ready!(self.instance.port.poll_frame(cx, frame)) {
                Event::Frame(length) => self.deliver(&mut senders, &frame[..length]),
                Event::Room => {
                    self.room.notify_waiters();
                    self.tcp.wake_waiting();
                }
            }
            Poll::Ready(())
        })
    }

    /// Delivers the frames that the guest has sent so far, so that none is lost.
    async fn catch_up(&self) {
        for _ in 0..MAX_CATCH_UP {
            if !self.deliver_waiting() {
                break;
            }
            consume_budget().await;
        }
    }

    /// Delivers one frame. Returns false if none was waiting.
    fn deliver_waiting(&self) -> bool {
        let mut senders = lock(&self.reading);
        FRAME.with_borrow_mut(|frame| {
            let length = self.instance.port.read_now(frame);
            let deliver = |length| self.deliver(&mut senders, &frame[..length]);
            length.map(deliver).is_some()
        })
    }

    fn deliver(&self, senders: &mut Senders, frame: &[u8]) {
        let Some(packet) = packet::parse(frame) else {
            return;
        };
        match senders {
            Senders::Sole(sandbox) => {
                self.instance.port.answer_to(packet.mac);
                self.hand_to_flow(sandbox, &packet);
            }
            Senders::Shared(stations) => self.deliver_shared(stations, &packet),
        }
    }

    fn deliver_shared(&self, stations: &mut Stations, packet: &Packet) {
        let Some(station) = Station::of_mac(packet.mac) else {
            return;
        };
        let asks_to_forget = packet.ends.to == FORGET && matches!(packet.content, Content::Udp(_));
        match stations.get(station) {
            Some(sandbox) if asks_to_forget => self.udp.forget_of(sandbox),
            Some(sandbox) => self.hand_to_flow(sandbox, packet),
            // An unknown station has nothing to forget, so it need not be admitted yet.
            None if asks_to_forget => {}
            None => {
                if let Some(sandbox) = stations.admit(&self.instance, station) {
                    self.udp.grow_for_station();
                    self.instance
                        .dns_clients
                        .add_permits(DNS_CLIENTS_PER_STATION);
                    self.hand_to_flow(sandbox, packet);
                }
            }
        }
    }

    fn hand_to_flow(&self, sandbox: &Arc<Sandbox>, packet: &Packet) {
        match &packet.content {
            Content::Tcp(segment) => self.tcp.receive(sandbox, packet, segment),
            Content::Udp(data) => self.udp.receive(sandbox, packet, data),
        }
    }

    fn report_to_all(&self, refusal: &str) {
        match &*lock(&self.reading) {
            Senders::Sole(sandbox) => sandbox.function.report(refusal.into()),
            Senders::Shared(stations) => {
                for function in stations.functions() {
                    function.report(refusal.into());
                }
            }
        }
    }
}
