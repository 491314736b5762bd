//! Runs one deployment's requests: an instance for each as memory allows, and a queue.

mod admission;
mod ahead;
mod commands;
mod placing;
mod starts;
mod survey;
mod tally;
mod worker;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use admission::{Admission, Readiness, SlotId};
use ahead::PooledVms;
use fcfaas_memory::budget::{Budget, Claim, NoRoom, Reservation};
use fcfaas_model::error::Rejected;
use fcfaas_model::start::{Start, StartKind};
use fcfaas_model::{Error, Result, host_error, require};
use fcfaas_vmm::host::cpu;
use fcfaas_vmm::phases::with_stopwatch;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use placing::{Grant, Job};
use starts::Starts;
use survey::{InstanceSummary, PoolStats};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use worker::Worker;

use crate::answer::Answer;
use crate::deployment::Deployment;
use crate::instance::{Fork, Warm};
use crate::instance_table::InstanceTable;
use crate::meters::Latency;
use crate::request::Request;
use crate::usage::UsageTable;

type Starting = BoxFuture<'static, Result<Warm>>;
type ForkReply = oneshot::Sender<Result<BoxFuture<'static, Result<Fork>>>>;

enum SlotCommand {
    Run(Box<Job>, Result<Grant, NoRoom>),
    Deduplicate(Option<oneshot::Sender<()>>),
    End,
    /// Wake a deduplicated instance ahead of any request.
    Wake(Arc<Reservation>),
    /// Save the state of the instance with this id, for a fork.
    Fork(String, ForkReply),
    /// Start a new slot's instance, which no request waits for. The reply is the instance's id.
    Adopt(Starting, oneshot::Sender<Result<String>>),
}

#[derive(Debug, Clone, Copy)]
pub struct PoolLimits {
    pub max_instances: usize,
    /// How many requests may wait for an instance.
    pub max_queue: usize,
}

impl PoolLimits {
    /// How many events or executions may run. The other instances are left to clients.
    pub fn max_events(self) -> usize {
        admission::background_slots(self.max_instances)
    }

    /// How many requests may run or wait.
    pub fn max_requests(self) -> usize {
        self.max_instances.saturating_add(self.max_queue)
    }
}

/// The state that all pools on a host share.
pub struct Scheduler {
    pub budget: Arc<Budget>,
    pub instances: InstanceTable,
    pub limits: PoolLimits,
    pub usage: UsageTable,
    /// The latency of all pools' requests, by kind of start.
    pub latency_us: Mutex<BTreeMap<StartKind, Latency>>,
    /// The pools that the governor has not seen since they changed.
    changed: Mutex<Vec<Weak<Pool>>>,
    /// Each deduplication holds a copy of its guest's pages, and keeps a processor busy.
    deduplications: Semaphore,
    logs_requests: bool,
    started: Instant,
}

/// One deployment's instances and queue.
pub struct Pool {
    pub deployment: Arc<Deployment>,
    /// Held while this pool's successor is being made. Holds the latest failure to make one.
    pub renewing: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
    shared: Arc<Scheduler>,
    min_warm: AtomicU32,
    /// The pool's memory that the budget counts as freeable, until a request runs.
    cached_bytes: AtomicU64,
    /// Whether the pool is among the scheduler's changed pools.
    has_changed: AtomicBool,
    /// Woken when the budget may admit one of the queued requests.
    memory_freed: Arc<Notify>,
    slots: Mutex<Slots>,
    pooled: Mutex<PooledVms>,
    retired: CancellationToken,
    workers: TaskTracker,
}

/// Orders are sent under this struct's lock, so a busy slot's request is already in its mailbox.
struct Slots {
    admission: Admission<Job>,
    entries: HashMap<SlotId, Slot>,
    starts: Starts,
    /// Since when requests have waited for memory, with none of them getting an instance.
    short_since: Option<Instant>,
    /// Whether a task retries those requests.
    awaits_memory: bool,
    history: PoolStats,
}

struct Slot {
    mailbox: mpsc::UnboundedSender<SlotCommand>,
    summary: Option<InstanceSummary>,
    /// The memory in which the slot's next request can run.
    reservation: Weak<Reservation>,
}

impl Slots {
    fn send(&self, id: SlotId, order: SlotCommand) {
        if let Some(slot) = self.entries.get(&id) {
            // If the worker has gone, dropping the order tells its sender.
            let _ = slot.mailbox.send(order);
        }
    }
}

impl Scheduler {
    pub fn new(budget: Arc<Budget>, limits: PoolLimits, logs_requests: bool) -> Arc<Self> {
        let (instances, started) = (InstanceTable::default(), Instant::now());
        Arc::new(Self {
            budget,
            instances,
            limits,
            usage: UsageTable::default(),
            latency_us: Mutex::default(),
            changed: Mutex::default(),
            deduplications: Semaphore::new(cpu::count() as usize),
            logs_requests,
            started,
        })
    }

    /// The pools that have changed since the last call.
    pub fn take_changed(&self) -> Vec<Arc<Pool>> {
        let changed = std::mem::take(&mut *self.changed.lock());
        let pools = changed.iter().filter_map(Weak::upgrade);
        pools
            .inspect(|it| it.has_changed.store(false, Relaxed))
            .collect()
    }

    /// The time, as the memory policy counts it.
    pub fn clock(&self) -> Duration {
        self.started.elapsed()
    }
}

impl Pool {
    pub fn new(deployment: Deployment, shared: Arc<Scheduler>) -> Arc<Self> {
        let limits = shared.limits;
        Arc::new(Self {
            deployment: Arc::new(deployment),
            renewing: Arc::default(),
            shared,
            min_warm: AtomicU32::new(0),
            cached_bytes: AtomicU64::new(0),
            has_changed: AtomicBool::new(false),
            memory_freed: Arc::default(),
            pooled: Mutex::default(),
            slots: Mutex::new(Slots {
                admission: Admission::new(limits.max_instances, limits.max_queue),
                entries: HashMap::new(),
                starts: Starts::default(),
                short_since: None,
                awaits_memory: false,
                history: PoolStats::new(),
            }),
            retired: CancellationToken::new(),
            workers: TaskTracker::new(),
        })
    }

    /// A request that has started runs to its end even if this future is dropped.
    pub async fn invoke(self: &Arc<Self>, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        self.submit(request, reply)?;
        answer
            .await
            .map_err(|_| host_error!("the daemon dropped the request"))?
    }

    /// Keeps requests away from a slot that is slow to settle, until [`Self::release`]. A request
    /// already assigned to it is queued again, and the slot's other orders go into `backlog`.
    fn hold(
        self: &Arc<Self>,
        id: SlotId,
        orders: &mut mpsc::UnboundedReceiver<SlotCommand>,
        backlog: &mut VecDeque<SlotCommand>,
        claim: Option<&Claim>,
    ) {
        let mut slots = self.slots.lock();
        let reservation = slots
            .entries
            .get(&id)
            .and_then(|it| it.reservation.upgrade());
        reservation
            .zip(claim)
            .inspect(|(it, claim)| it.hand_back(claim));
        slots.admission.hold(id);
        slots.starts.loading.remove(&id);
        let sent = std::iter::from_fn(|| orders.try_recv().ok());
        for order in std::mem::take(backlog).into_iter().chain(sent) {
            match order {
                SlotCommand::Run(job, _) => slots.admission.put_back(*job),
                other => backlog.push_back(other),
            }
        }
        self.place_requests(&mut slots);
    }

    /// The expected time to start a new instance.
    fn start_cost(&self) -> Duration {
        self.slots.lock().history.costs().clone
    }

    fn start_worker(self: &Arc<Self>, slots: &mut Slots, id: SlotId, first: SlotCommand) {
        let (mailbox, orders) = mpsc::unbounded_channel();
        let (summary, reservation) = (None, Weak::new());
        slots.entries.insert(
            id,
            Slot {
                mailbox,
                summary,
                reservation,
            },
        );
        slots.send(id, first);
        let worker = Worker::new(self.clone(), id, orders);
        self.workers.spawn(with_stopwatch(worker.run()));
    }

    /// Opens a slot for every instance, or fails and opens none. Each receiver gets an id.
    fn adopt(
        self: &Arc<Self>,
        all: Vec<Starting>,
    ) -> Result<Vec<oneshot::Receiver<Result<String>>>> {
        let mut slots = self.slots.lock();
        self.check_room(&slots, all.len())?;
        let adopt = |starting| {
            let (reply, started) = oneshot::channel();
            let id = slots.admission.open()?;
            self.start_worker(&mut slots, id, SlotCommand::Adopt(starting, reply));
            Some(started)
        };
        Ok(all.into_iter().filter_map(adopt).collect())
    }

    fn check_room(&self, slots: &Slots, count: usize) -> Result<(), Rejected> {
        let (room, name) = (slots.admission.room(), self.deployment.workload.name());
        require!(
            count <= room,
            "{name} has room for {room} more instances, not {count}; raise max_instances"
        );
        Ok(())
    }

    /// Sets how many instances the policy keeps running.
    pub fn keep_warm(self: &Arc<Self>, instances: u32) {
        if self.min_warm.swap(instances, Relaxed) != instances {
            self.note_change();
        }
    }

    pub(crate) fn set_cached_bytes(&self, bytes: u64) {
        self.cached_bytes.store(bytes, Relaxed);
    }

    /// Has the governor look at the pool. Call this when the pool may have come to hold memory.
    pub fn note_change(self: &Arc<Self>) {
        if !self.has_changed.load(Relaxed) && !self.has_changed.swap(true, Relaxed) {
            self.shared.changed.lock().push(Arc::downgrade(self));
        }
    }

    /// How many requests run, and how many wait.
    pub fn load(&self) -> (usize, usize) {
        let admission = &self.slots.lock().admission;
        let queued = admission.queued();
        (admission.in_flight() - queued, queued)
    }

    /// How many instances have started, and are not deduplicated.
    pub fn running(&self) -> usize {
        let slots = self.slots.lock();
        let is_running = |&(&id, slot): &(&SlotId, &Slot)| {
            let readiness = slots.admission.readiness(id);
            slot.summary.is_some() && readiness.is_none_or(|it| it >= Readiness::Settling)
        };
        slots.entries.iter().filter(is_running).count()
    }

    /// Keeps no idle instance from now on. Requests that reach the pool still run.
    pub fn retire(self: &Arc<Self>) {
        self.note_change();
        self.retired.cancel();
        self.drop_pooled(|_| true);
        self.workers.close();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    /// The time since a request last ended.
    pub fn unused_for(&self) -> Duration {
        self.slots.lock().history.last_used.elapsed()
    }

    /// Waits until a retired pool has no instance.
    pub async fn drained(&self) {
        self.workers.wait().await;
    }

    fn budget(&self) -> &Arc<Budget> {
        &self.shared.budget
    }

    fn count_need(&self) {
        let now = self.shared.clock();
        self.slots.lock().history.demand.need_instance(now);
    }

    fn count_start(&self, start: Start, took: Duration) {
        self.slots.lock().history.count_start(start, took);
    }

    /// Frees a slot. `reservation` is its instance's, if that instance can take the next request.
    fn release(
        self: &Arc<Self>,
        id: SlotId,
        last_caller: Option<String>,
        reservation: Weak<Reservation>,
    ) {
        let mut slots = self.slots.lock();
        slots.history.last_used = Instant::now();
        slots
            .entries
            .entry(id)
            .and_modify(|slot| slot.reservation = reservation);
        slots.admission.release(id, last_caller);
        self.place_requests(&mut slots);
    }

    /// Counts a slot's memory as idle, unless the slot has been given a request.
    fn rest(&self, id: SlotId, reservation: &Reservation) {
        let slots = self.slots.lock();
        if slots.admission.readiness(id).is_some() {
            reservation.end_run();
        }
    }

    /// Updates a slot's readiness and summary. False if the slot has been given a request.
    fn mark(&self, id: SlotId, readiness: Readiness, summary: Option<InstanceSummary>) -> bool {
        let mut slots = self.slots.lock();
        if let Some((slot, summary)) = slots.entries.get_mut(&id).zip(summary) {
            slot.reservation = summary.reservation.clone();
            slot.summary = Some(summary);
        }
        slots.admission.mark(id, readiness)
    }

    fn close(&self, id: SlotId) -> bool {
        let mut slots = self.slots.lock();
        let closed = slots.admission.close(id);
        if closed {
            slots.entries.remove(&id);
        }
        closed
    }
}
