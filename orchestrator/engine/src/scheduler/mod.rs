//! Runs one deployment's requests: an instance for each up to a limit, then a queue.

mod admission;
mod ahead;
mod commands;
mod survey;
mod tally;
mod worker;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use admission::{Admission, Decision, Readiness, SlotId};
use ahead::PooledVms;
use fcfaas_memory::budget::{Budget, Reservation};
use fcfaas_model::error::{Rejected, Throttled};
use fcfaas_model::start::Start;
use fcfaas_model::{Error, Result, host_error, require};
use fcfaas_vmm::phases::with_stopwatch;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use survey::{InstanceSummary, PoolStats};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use worker::Worker;

use crate::answer::Answer;
use crate::deployment::Deployment;
use crate::instance::{Fork, Warm};
use crate::instance_table::InstanceTable;
use crate::request::Request;

struct Job {
    request: Request,
    arrived: Instant,
    reply: oneshot::Sender<Result<Answer>>,
}

impl admission::Job for Job {
    fn caller(&self) -> Option<&str> {
        self.request.caller_id.as_deref()
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    fn depth(&self) -> u32 {
        self.request.depth
    }

    fn is_optional(&self) -> bool {
        self.request.is_spill
    }
}

type Starting = BoxFuture<'static, Result<Warm>>;
type ForkReply = oneshot::Sender<Result<BoxFuture<'static, Result<Fork>>>>;

enum SlotCommand {
    Run(Job),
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
    slots: Mutex<Slots>,
    pooled: Mutex<PooledVms>,
    retired: CancellationToken,
    workers: TaskTracker,
}

/// Orders are sent under this struct's lock, so a busy slot's request is already in its mailbox.
struct Slots {
    admission: Admission<Job>,
    entries: HashMap<SlotId, Slot>,
    history: PoolStats,
}

struct Slot {
    mailbox: mpsc::UnboundedSender<SlotCommand>,
    summary: Option<InstanceSummary>,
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
            logs_requests,
            started,
        })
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
            pooled: Mutex::default(),
            slots: Mutex::new(Slots {
                admission: Admission::new(limits.max_instances, limits.max_queue),
                entries: HashMap::new(),
                history: PoolStats::new(),
            }),
            retired: CancellationToken::new(),
            workers: TaskTracker::new(),
        })
    }

    /// A request that has started runs to its end even if this future is dropped.
    pub async fn invoke(self: &Arc<Self>, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        let arrived = Instant::now();
        self.submit(Job {
            request,
            arrived,
            reply,
        })?;
        answer
            .await
            .map_err(|_| host_error!("the daemon dropped the request"))?
    }

    fn submit(self: &Arc<Self>, job: Job) -> Result<(), Throttled> {
        let mut slots = self.slots.lock();
        let (now, in_flight) = (self.shared.clock(), slots.admission.in_flight());
        slots.history.demand.arrive(now, in_flight + 1);
        let Some(refused) = self.place(&mut slots, job) else {
            return Ok(());
        };
        drop(slots);
        // A spill that finds no room runs in its workflow's VM.
        if !refused.request.is_spill {
            self.tally_throttled(&refused.request.id);
        }
        Err(Throttled::QueueFull)
    }

    /// Gives the job back if it is refused.
    fn place(self: &Arc<Self>, slots: &mut Slots, job: Job) -> Option<Job> {
        match slots.admission.submit(job) {
            Decision::Reuse(id, job) => slots.send(id, SlotCommand::Run(job)),
            Decision::Open(id, job) => self.start_worker(slots, id, SlotCommand::Run(job)),
            Decision::Queued => {}
            Decision::Refused(job) => return Some(job),
        }
        None
    }

    /// Keeps requests away from a slot that is slow to settle, and moves a request already assigned
    /// to it to another slot. Returns false if that request cannot move. After true,
    /// [`Self::release`] must follow. The slot's other orders go into `backlog`.
    fn hold(
        self: &Arc<Self>,
        id: SlotId,
        orders: &mut mpsc::UnboundedReceiver<SlotCommand>,
        backlog: &mut VecDeque<SlotCommand>,
    ) -> bool {
        let mut slots = self.slots.lock();
        backlog.extend(std::iter::from_fn(|| orders.try_recv().ok()));
        let given = backlog
            .iter()
            .position(|it| matches!(it, SlotCommand::Run(_)));
        if given.is_some() && !slots.admission.has_place() {
            return false;
        }
        slots.admission.hold(id);
        if let Some(SlotCommand::Run(job)) = given.and_then(|index| backlog.remove(index))
            && let Some(refused) = self.place(&mut slots, job)
        {
            backlog.push_back(SlotCommand::Run(refused));
            return false;
        }
        true
    }

    /// The expected time to start a new instance.
    fn start_cost(&self) -> Duration {
        self.slots.lock().history.costs().clone
    }

    fn start_worker(self: &Arc<Self>, slots: &mut Slots, id: SlotId, first: SlotCommand) {
        let (mailbox, orders) = mpsc::unbounded_channel();
        let summary = None;
        slots.entries.insert(id, Slot { mailbox, summary });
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
    pub fn keep_warm(&self, instances: u32) {
        self.min_warm.store(instances, Relaxed);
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
    pub fn retire(&self) {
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

    /// Refuses the queued requests that have waited longer than a request may wait for memory.
    fn refuse_overdue(&self) {
        let is_overdue = |job: &Job| job.arrived.elapsed() >= self.budget().patience;
        let overdue = self.slots.lock().admission.dequeue_while(is_overdue);
        for job in overdue {
            self.tally_throttled(&job.request.id);
            let _ = job.reply.send(Err(Throttled::NoMemory.into()));
        }
    }

    fn release(&self, id: SlotId, last_caller: Option<String>) {
        let mut slots = self.slots.lock();
        slots.history.last_used = Instant::now();
        if let Some(job) = slots.admission.release(id, last_caller) {
            slots.send(id, SlotCommand::Run(job));
        }
    }

    /// Updates a slot's readiness and summary. False if the slot has been given a request.
    fn mark(&self, id: SlotId, readiness: Readiness, summary: Option<InstanceSummary>) -> bool {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.entries.get_mut(&id).filter(|_| summary.is_some()) {
            slot.summary = summary;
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
