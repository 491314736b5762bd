//! An instance's UDP flows.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fcfaas_protocol::network::GATEWAY;
use smoltcp::wire::Icmpv4DstUnreachable;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::firewall::on_the_host;
use crate::frames::QuotedHeaders;
use crate::instance::Instance;
use crate::packet::{Ends, MAX_FRAME, Packet};
use crate::port::ReplyEpoch;
use crate::resolver::DNS_PORT;
use crate::sandbox::{FlowKey, Sandbox};
use crate::{dns, lock, sockets};

/// At this many flows, a new one evicts the flow that has been unused for longest.
const MAX_FLOWS: usize = 256;
/// Raises the limit, so that the sandboxes of a wide fan-out do not evict each other's flows.
const MORE_FLOWS_PER_STATION: usize = 4;
const IDLE_EXPIRY: Duration = Duration::from_secs(60);
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// Bytes charged for each queued datagram, so that empty ones are bounded too.
const QUEUE_OVERHEAD: usize = 128;

type Queued = (Vec<u8>, OwnedSemaphorePermit);

pub(crate) struct Flows {
    instance: Arc<Instance>,
    table: Mutex<HashMap<FlowKey, Flow>>,
    max_flows: AtomicUsize,
    /// One permit for each flow's task, even an evicted flow's that is still ending.
    tasks: Arc<Semaphore>,
    queued_bytes: Arc<Semaphore>,
}

struct Flow {
    queue: mpsc::UnboundedSender<Queued>,
    used: Instant,
}

impl Flows {
    pub(crate) fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            table: Mutex::default(),
            max_flows: AtomicUsize::new(MAX_FLOWS),
            tasks: Arc::new(Semaphore::new(2 * MAX_FLOWS)),
            queued_bytes: Arc::new(Semaphore::new(MAX_QUEUED_BYTES)),
        })
    }

    pub(crate) fn grow_for_station(&self) {
        self.max_flows
            .fetch_add(MORE_FLOWS_PER_STATION, Ordering::Relaxed);
        self.tasks.add_permits(2 * MORE_FLOWS_PER_STATION);
    }

    /// Forwards a datagram, or drops it if there is no room, as a router does.
    pub(crate) fn receive(self: &Arc<Self>, sandbox: &Arc<Sandbox>, packet: &Packet, data: &[u8]) {
        let ends = packet.ends;
        if *ends.to.ip() == GATEWAY {
            if ends.to.port() == DNS_PORT && sandbox.function.firewall.judge(ends.to).is_ok() {
                return dns::serve_datagram(sandbox, ends, data);
            }
            let mut bounce =
                QuotedHeaders::of(packet).unreachable(Icmpv4DstUnreachable::PortUnreachable);
            let epoch = sandbox.writer.epoch();
            return sandbox.writer.send_reply(epoch, &mut bounce);
        }
        let cost = u32::try_from(data.len() + QUEUE_OVERHEAD).unwrap_or(u32::MAX);
        let Ok(room) = self.queued_bytes.clone().try_acquire_many_owned(cost) else {
            return;
        };
        let (key, mut table) = (sandbox.key(ends), lock(&self.table));
        if !table.contains_key(&key) {
            let Some(flow) = self.start(sandbox, packet) else {
                return;
            };
            if table.len() >= self.max_flows.load(Ordering::Relaxed)
                && let Some((&stalest, _)) = table.iter().min_by_key(|(_, flow)| flow.used)
            {
                table.remove(&stalest);
            }
            table.insert(key, flow);
        }
        if let Some(flow) = table.get_mut(&key) {
            flow.used = Instant::now();
            let _ = flow.queue.send((data.to_vec(), room));
        }
    }

    /// Ends every flow once it has sent its queue, and drops its replies.
    pub(crate) fn forget(&self) {
        self.instance.port.forget_replies();
        lock(&self.table).clear();
    }

    /// As [`Self::forget`], for one sandbox's flows.
    pub(crate) fn forget_of(&self, sandbox: &Sandbox) {
        sandbox.writer.forget_replies();
        lock(&self.table).retain(|key, _| key.station != sandbox.writer.station);
    }

    fn start(self: &Arc<Self>, sandbox: &Arc<Sandbox>, packet: &Packet) -> Option<Flow> {
        let task = self.tasks.clone().try_acquire_owned().ok()?;
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (flows, sandbox, quoted) = (self.clone(), sandbox.clone(), QuotedHeaders::of(packet));
        let (key, epoch) = (sandbox.key(packet.ends), sandbox.writer.epoch());
        // The task outlives the gateway, to send the queued datagrams.
        self.instance.runtime.spawn(async move {
            let outcome = carry(&sandbox, epoch, key.ends, &mut queued).await;
            drop((queued, task));
            let mut table = lock(&flows.table);
            if table.get(&key).is_some_and(|flow| flow.queue.is_closed()) {
                table.remove(&key);
            }
            let what = match outcome.map_err(|error| error.kind()) {
                Ok(()) => return,
                Err(io::ErrorKind::NetworkUnreachable) => Icmpv4DstUnreachable::NetUnreachable,
                Err(io::ErrorKind::HostUnreachable) => Icmpv4DstUnreachable::HostUnreachable,
                Err(_) => Icmpv4DstUnreachable::PortUnreachable,
            };
            let mut bounce = quoted.unreachable(what);
            sandbox.writer.send_reply(epoch, &mut bounce);
        });
        Some(Flow {
            queue,
            used: Instant::now(),
        })
    }
}

async fn carry(
    sandbox: &Sandbox,
    epoch: ReplyEpoch,
    ends: Ends,
    queued: &mut mpsc::UnboundedReceiver<Queued>,
) -> io::Result<()> {
    if !sandbox.function.admits("udp", ends.to).await {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let _permit = sockets::UDP.take(&sandbox.function, ends.to)?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect(on_the_host(ends.to)).await?;
    loop {
        tokio::select! {
            datagram = queued.recv() => {
                let Some((data, _room)) = datagram else { return Ok(()) };
                socket.send(&data).await?;
            }
            reply = next_reply(&socket) => {
                if let Some(mut frame) = ends.datagram(&reply?) {
                    sandbox.writer.send_reply(epoch, &mut frame);
                }
            }
            () = tokio::time::sleep(IDLE_EXPIRY) => return Ok(()),
        }
    }
}

/// Receives one datagram, and allocates its buffer only once it has arrived.
async fn next_reply(socket: &UdpSocket) -> io::Result<Vec<u8>> {
    let receive = || {
        let mut data = Vec::with_capacity(MAX_FRAME);
        rustix::io::read(socket, rustix::buffer::spare_capacity(&mut data))?;
        Ok(data)
    };
    let interest = Interest::READABLE | Interest::ERROR;
    socket.async_io(interest, receive).await
}
