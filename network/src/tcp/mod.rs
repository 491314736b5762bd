//! An instance's TCP flows, from the SYN to the end.

mod connection;
mod device;
mod endpoint;
mod remote;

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
use crate::frames::{QuotedHeaders, Syn};
use crate::instance::Instance;
use crate::packet::{Ends, Packet};
use crate::sandbox::{FlowKey, Sandbox};
use crate::{Resets, lock};

const MAX_FLOWS: usize = 1024;
/// How many flows at a time get large buffers. Each buffer size is per direction.
const LARGE_FLOWS: usize = 64;
const LARGE_BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 32 << 10;

pub(crate) struct Flows {
    instance: Arc<Instance>,
    table: Mutex<HashMap<FlowKey, Arc<Flow>>>,
    /// One permit for each flow, even one that has left the table and still delivers bytes.
    permits: Arc<Semaphore>,
    large_permits: Semaphore,
    /// Flows that found the link full, in the order in which they did.
    waiting: Mutex<VecDeque<Arc<Flow>>>,
}

struct Flow {
    sandbox: Arc<Sandbox>,
    ends: Ends,
    syn: Syn,
    started: Instant,
    /// Held here until the outward connection is made. Until then a newer flow may take it.
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    /// `None` until the outward connection is made.
    connection: Mutex<Option<Connection>>,
    abandoned: Notify,
}

impl Flow {
    fn key(&self) -> FlowKey {
        self.sandbox.key(self.ends)
    }

    /// Passes the error of the host's `connect` on to the guest.
    fn refuse(&self, quoted: &QuotedHeaders, error: &io::Error) {
        let mut frame = match error.kind() {
            // The guest's own `connect` will time out too.
            io::ErrorKind::TimedOut => return,
            io::ErrorKind::HostUnreachable => {
                quoted.unreachable(Icmpv4DstUnreachable::HostUnreachable)
            }
            io::ErrorKind::NetworkUnreachable => {
                quoted.unreachable(Icmpv4DstUnreachable::NetUnreachable)
            }
            _ => self.ends.refusal(self.syn.seq),
        };
        self.sandbox.writer.send(&mut frame);
    }
}

impl Flows {
    pub(crate) fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            table: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_FLOWS)),
            large_permits: Semaphore::new(LARGE_FLOWS),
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
                    connection.receive(packet.bytes, segment, &sandbox.writer);
                    self.note_waiting(&flow, connection);
                }
                // A reset with another number answers an earlier flow between the same ports.
                None if control == TcpControl::Rst && segment.seq_number == flow.syn.seq + 1 => {
                    flow.abandoned.notify_one();
                }
                None => {}
            },
            (None, TcpControl::Rst, _) | (None, _, None) => {}
            (None, _, Some(ack)) => sandbox.writer.send(&mut packet.ends.reset(ack)),
        }
    }

    /// Recovers the segments that were lost with the previous link.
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
            // The guest may have opened a new flow with these addresses by now.
            if !lock(&self.table).contains_key(key) {
                port.send(key.station, &mut frame.clone());
            }
        }
    }

    pub(crate) fn reset_all(&self) {
        let flows = mem::take(&mut *lock(&self.table));
        for flow in flows.into_values() {
            let writer = &flow.sandbox.writer;
            match &mut *lock(&flow.connection) {
                Some(connection) => connection.reset(writer),
                None => writer.send(&mut flow.ends.refusal(flow.syn.seq)),
            }
            flow.abandoned.notify_one();
        }
        lock(&self.waiting).clear();
    }

    fn start(self: &Arc<Self>, sandbox: &Arc<Sandbox>, packet: &Packet, segment: &TcpRepr) {
        let ends = packet.ends;
        let Some(permit) = self.acquire_permit() else {
            let to = ends.to;
            sandbox.function.report(format!(
                "tcp {to}: the instance has {MAX_FLOWS} connections"
            ));
            return sandbox.writer.send(&mut ends.refusal(segment.seq_number));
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
            permit: Mutex::new(Some(permit)),
            connection: Mutex::default(),
            abandoned: Notify::new(),
        });
        lock(&self.table).insert(flow.key(), flow.clone());
        let (flows, quoted) = (self.clone(), QuotedHeaders::of(packet));
        // The task outlives the gateway, to deliver the guest's last bytes.
        self.instance
            .runtime
            .spawn(async move { flows.run(&flow, &quoted).await });
    }

    /// At the limit, evicts the oldest unfinished connect: a guest abandons those silently.
    fn acquire_permit(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return Some(permit);
        }
        let oldest = (lock(&self.table).values())
            .filter(|flow| lock(&flow.permit).is_some())
            .min_by_key(|flow| flow.started)
            .cloned()?;
        let permit = lock(&oldest.permit).take()?;
        self.abandon(&oldest);
        Some(permit)
    }

    async fn run(&self, flow: &Arc<Flow>, quoted: &QuotedHeaders) {
        let (mut permit, mut large) = (None, None);
        let carry = async {
            let remote = Remote::connect(&flow.sandbox, flow.ends.to).await?;
            permit = lock(&flow.permit).take();
            if permit.is_none() {
                return Ok(());
            }
            large = self.large_permits.try_acquire().ok();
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
            flow.refuse(quoted, &error);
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
        let outcome = connection.poll(cx, &flow.sandbox.writer);
        self.note_waiting(flow, connection);
        outcome
    }

    fn note_waiting(&self, flow: &Arc<Flow>, connection: &mut Connection) {
        if connection.join_queue() {
            lock(&self.waiting).push_back(flow.clone());
            // The backlog may have gone before this flow was in the queue.
            connection.wake_if_ready(&flow.sandbox.writer);
        }
    }

    /// Removes the flow from the table, so that another can use its addresses. It sends nothing.
    fn abandon(&self, flow: &Arc<Flow>) {
        flow.abandoned.notify_one();
        let mut table = lock(&self.table);
        let key = flow.key();
        if table.get(&key).is_some_and(|it| Arc::ptr_eq(it, flow)) {
            table.remove(&key);
        }
    }
}
