//! An instance's TCP flows, from the SYN to the end.

mod connection;
mod endpoint;
mod remote;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;
use std::{io, mem};

use smoltcp::wire::{Icmpv4DstUnreachable, TcpControl, TcpRepr};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use self::connection::Connection;
use self::endpoint::Endpoint;
use self::remote::Remote;
use crate::frames::{Quote, Syn};
use crate::instance::Instance;
use crate::packet::{Ends, Packet};
use crate::sandbox::{FlowKey, Sandbox};
use crate::{Resets, lock};

const MAX_FLOWS: usize = 1024;
/// So many flows at a time have large buffers, and the others small ones. The sizes are each way.
const LARGE_FLOWS: usize = 64;
const LARGE_BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 32 << 10;

pub(crate) struct Flows {
    instance: Arc<Instance>,
    table: Mutex<HashMap<FlowKey, Arc<Flow>>>,
    /// Also counts flows that have left the table and still deliver the guest's last bytes.
    places: Arc<Semaphore>,
    large_places: Semaphore,
    /// Flows that found the link full, in the order in which they did.
    waiting: Mutex<VecDeque<Arc<Flow>>>,
}

struct Flow {
    sandbox: Arc<Sandbox>,
    ends: Ends,
    syn: Syn,
    started: Instant,
    /// Here only until the outward connection is made. Till then a newer flow may take it.
    place: Mutex<Option<OwnedSemaphorePermit>>,
    /// None until the outward connection is made.
    connection: Mutex<Option<Connection>>,
    abandoned: Notify,
}

impl Flow {
    fn key(&self) -> FlowKey {
        self.sandbox.key(self.ends)
    }

    /// Tells the guest what the host was told.
    fn refuse(&self, quote: &Quote, error: &io::Error) {
        let mut frame = match error.kind() {
            // The guest's own time-out does the same.
            io::ErrorKind::TimedOut => return,
            io::ErrorKind::HostUnreachable => {
                quote.unreachable(Icmpv4DstUnreachable::HostUnreachable)
            }
            io::ErrorKind::NetworkUnreachable => {
                quote.unreachable(Icmpv4DstUnreachable::NetUnreachable)
            }
            _ => self.ends.refusal(self.syn.seq),
        };
        self.sandbox.outlet.send(&mut frame);
    }
}

impl Flows {
    pub(crate) fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            table: Mutex::default(),
            places: Arc::new(Semaphore::new(MAX_FLOWS)),
            large_places: Semaphore::new(LARGE_FLOWS),
            waiting: Mutex::default(),
        })
    }

    pub(crate) fn receive(
        self: &Arc<Self>,
        sandbox: &Arc<Sandbox>,
        packet: &Packet,
        segment: &TcpRepr,
    ) {
        let known = lock(&self.table).get(&sandbox.key(packet.ends)).cloned();
        match (known, segment.control, segment.ack_number) {
            (Some(flow), TcpControl::Syn, None) if flow.syn.seq == segment.seq_number => {}
            (forgotten, TcpControl::Syn, None) => {
                if let Some(flow) = forgotten {
                    self.abandon(&flow);
                }
                self.start(sandbox, packet, segment);
            }
            (Some(flow), control, _) => match &mut *lock(&flow.connection) {
                Some(connection) => {
                    connection.receive(packet.bytes, segment, &sandbox.outlet);
                    self.note_waiting(&flow, connection);
                }
                None if control == TcpControl::Rst => flow.abandoned.notify_one(),
                None => {}
            },
            (None, TcpControl::Rst, _) | (None, _, None) => {}
            (None, _, Some(ack)) => sandbox.outlet.send(&mut packet.ends.reset(ack)),
        }
    }

    /// Makes up for what was lost with the last link.
    pub(crate) fn resume_all(&self) {
        let flows: Vec<_> = lock(&self.table).values().cloned().collect();
        for flow in flows {
            if let Some(connection) = &mut *lock(&flow.connection) {
                connection.resume();
            }
        }
    }

    pub(crate) fn wake_waiting(&self) {
        let waiting = mem::take(&mut *lock(&self.waiting));
        for flow in waiting {
            if let Some(connection) = &mut *lock(&flow.connection) {
                connection.leave_queue();
            }
        }
    }

    pub(crate) fn resets(&self) -> Resets {
        let flows: Vec<_> = lock(&self.table).values().cloned().collect();
        let frames = flows.iter().flat_map(|flow| {
            let frames = lock(&flow.connection).as_ref().and_then(Connection::resets);
            let frames = frames.unwrap_or_else(|| vec![flow.ends.refusal(flow.syn.seq)]);
            frames.into_iter().map(|frame| (flow.key(), frame))
        });
        Resets {
            guest_mac: self.instance.port.guest_mac(),
            frames: frames.collect(),
        }
    }

    pub(crate) fn send_resets(&self, resets: &Resets) {
        let port = &self.instance.port;
        if port.guest_mac() == [0; 6] {
            port.answer_to(resets.guest_mac);
        }
        for (key, frame) in resets.frames.iter() {
            // The guest may have a flow of its own there by now.
            if !lock(&self.table).contains_key(key) {
                port.send(key.station, &mut frame.clone());
            }
        }
    }

    pub(crate) fn reset_all(&self) {
        let flows = mem::take(&mut *lock(&self.table));
        for flow in flows.into_values() {
            let outlet = &flow.sandbox.outlet;
            match &mut *lock(&flow.connection) {
                Some(connection) => connection.reset(outlet),
                None => outlet.send(&mut flow.ends.refusal(flow.syn.seq)),
            }
            flow.abandoned.notify_one();
        }
        lock(&self.waiting).clear();
    }

    fn start(self: &Arc<Self>, sandbox: &Arc<Sandbox>, packet: &Packet, segment: &TcpRepr) {
        let ends = packet.ends;
        let Some(place) = self.find_place() else {
            let to = ends.to;
            sandbox.function.report(format!(
                "tcp {to}: the instance has {MAX_FLOWS} connections"
            ));
            return sandbox.outlet.send(&mut ends.refusal(segment.seq_number));
        };
        let syn = Syn {
            seq: segment.seq_number,
            window: segment.window_len,
            window_scale: segment.window_scale,
            max_segment: segment.max_seg_size,
        };
        let flow = Arc::new(Flow {
            sandbox: sandbox.clone(),
            ends,
            syn,
            started: Instant::now(),
            place: Mutex::new(Some(place)),
            connection: Mutex::default(),
            abandoned: Notify::new(),
        });
        lock(&self.table).insert(flow.key(), flow.clone());
        let (flows, quote) = (self.clone(), Quote::of(packet));
        // It outlives the gateway, to deliver the guest's last bytes.
        self.instance
            .runtime
            .spawn(async move { flows.run(&flow, &quote).await });
    }

    /// A guest says nothing when it gives up a connect, so the oldest one makes way.
    fn find_place(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Some(place);
        }
        let oldest = (lock(&self.table).values())
            .filter(|flow| lock(&flow.place).is_some())
            .min_by_key(|flow| flow.started)
            .cloned()?;
        let place = lock(&oldest.place).take()?;
        self.abandon(&oldest);
        Some(place)
    }

    async fn run(&self, flow: &Arc<Flow>, quote: &Quote) {
        let (mut place, mut large) = (None, None);
        let carry = async {
            let remote = Remote::connect(&flow.sandbox, flow.ends.to).await?;
            place = lock(&flow.place).take();
            if place.is_none() {
                return Ok(());
            }
            large = self.large_places.try_acquire().ok();
            let size = if large.is_some() {
                LARGE_BUFFER
            } else {
                remote.keep_small()?;
                SMALL_BUFFER
            };
            let endpoint = Endpoint::accept(flow.ends, flow.syn, size)?;
            *lock(&flow.connection) = Some(Connection::new(endpoint, remote));
            poll_fn(|cx| self.poll_flow(flow, cx)).await;
            io::Result::Ok(())
        };
        let outcome = tokio::select! {
            biased;
            () = flow.abandoned.notified() => Ok(()),
            outcome = carry => outcome,
        };
        self.abandon(flow);
        if let Err(error) = outcome {
            flow.refuse(quote, &error);
        }
        let connection = lock(&flow.connection).take();
        lock(&self.waiting).retain(|other| !Arc::ptr_eq(other, flow));
        if let Some(connection) = connection {
            connection.finish().await;
        }
    }

    fn poll_flow(&self, flow: &Arc<Flow>, cx: &mut Context) -> Poll<()> {
        let Some(connection) = &mut *lock(&flow.connection) else {
            return Poll::Ready(());
        };
        let outcome = connection.poll(cx, &flow.sandbox.outlet);
        self.note_waiting(flow, connection);
        outcome
    }

    fn note_waiting(&self, flow: &Arc<Flow>, connection: &mut Connection) {
        if connection.join_queue() {
            lock(&self.waiting).push_back(flow.clone());
            // The backlog may have gone before this flow was in the queue.
            connection.wake_if_ready(&flow.sandbox.outlet);
        }
    }

    /// Frees the flow's addresses for another, and tells the guest nothing.
    fn abandon(&self, flow: &Arc<Flow>) {
        flow.abandoned.notify_one();
        let mut table = lock(&self.table);
        if table
            .get(&flow.key())
            .is_some_and(|current| Arc::ptr_eq(current, flow))
        {
            table.remove(&flow.key());
        }
    }
}
