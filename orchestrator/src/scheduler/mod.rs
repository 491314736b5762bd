//! Runs one deployment's requests: an instance for each up to a limit, then a queue.

mod admission;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::deployment::Deployment;
use crate::instance::{Answer, Request};
use crate::roster::Roster;
use admission::{Admission, Decision, Readiness, SlotId};
use worker::Worker;

/// Every instance is busy and the queue is full.
#[derive(Debug, thiserror::Error)]
#[error("every instance of the function is busy and its queue is full; retry later")]
pub struct Throttled;

struct Job {
    request: Request,
    reply: oneshot::Sender<Result<Answer>>,
}

impl admission::Job for Job {
    fn caller(&self) -> Option<&str> {
        self.request.tenant.as_deref()
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

enum Order {
    Run(Job),
    /// The reply tells whether the slot then holds a deduplicated instance.
    Deduplicate(oneshot::Sender<bool>),
}

pub struct Pool {
    pub deployment: Arc<Deployment>,
    /// Held by whoever is making this pool's successor.
    pub renewing: Arc<tokio::sync::Mutex<()>>,
    roster: Roster,
    idle: Duration,
    keep: Duration,
    slots: Mutex<Slots>,
    retired: CancellationToken,
    workers: TaskTracker,
}

/// Orders are sent under this lock, so a slot that is not free has its request coming.
struct Slots {
    admission: Admission<Job>,
    mailboxes: HashMap<SlotId, mpsc::UnboundedSender<Order>>,
}

impl Slots {
    fn send(&self, id: SlotId, order: Order) {
        if let Some(mailbox) = self.mailboxes.get(&id) {
            // If the worker has gone, dropping the order tells its sender.
            let _ = mailbox.send(order);
        }
    }
}

impl Pool {
    pub fn new(deployment: Deployment, roster: Roster, config: &Config) -> Arc<Self> {
        Arc::new(Self {
            deployment: Arc::new(deployment),
            renewing: Arc::default(),
            roster,
            idle: config.idle,
            keep: config.keep,
            slots: Mutex::new(Slots {
                admission: Admission::new(config.max_instances.get(), config.max_queue),
                mailboxes: HashMap::new(),
            }),
            retired: CancellationToken::new(),
            workers: TaskTracker::new(),
        })
    }

    /// A request that has started runs to its end even if this future is dropped.
    pub async fn invoke(self: &Arc<Self>, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        self.submit(Job { request, reply })?;
        answer.await.context("the daemon dropped the request")?
    }

    fn submit(self: &Arc<Self>, job: Job) -> Result<(), Throttled> {
        let mut slots = self.slots.lock();
        match slots.admission.submit(job) {
            Decision::Reuse(id, job) => slots.send(id, Order::Run(job)),
            Decision::Open(id, job) => {
                let (mailbox, orders) = mpsc::unbounded_channel();
                slots.mailboxes.insert(id, mailbox);
                slots.send(id, Order::Run(job));
                self.workers
                    .spawn(Worker::new(self.clone(), id, orders).run());
            }
            Decision::Queued => {}
            Decision::Refused(_) => return Err(Throttled),
        }
        Ok(())
    }

    /// Deduplicates the idle instances and the snapshot. Returns how many instances now are.
    pub async fn deduplicate(&self) -> usize {
        let mut replies = Vec::new();
        {
            let slots = self.slots.lock();
            for id in slots.admission.free_slots() {
                let (reply, done) = oneshot::channel();
                slots.send(id, Order::Deduplicate(reply));
                replies.push(done);
            }
        }
        let mut deduplicated = 0;
        for done in replies {
            deduplicated += usize::from(done.await.unwrap_or(false));
        }
        if let Some(snapshot) = self.deployment.snapshot() {
            snapshot.deduplicate();
        }
        deduplicated
    }

    /// Keeps no idle instance from now on. Requests that reach the pool still run.
    pub fn retire(&self) {
        self.retired.cancel();
        self.workers.close();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    /// Waits until a retired pool has no instance.
    pub async fn drained(&self) {
        self.workers.wait().await;
    }

    fn release(&self, id: SlotId, last_caller: Option<String>) {
        let mut slots = self.slots.lock();
        if let Some(job) = slots.admission.release(id, last_caller) {
            slots.send(id, Order::Run(job));
        }
    }

    fn mark(&self, id: SlotId, readiness: Readiness) -> bool {
        self.slots.lock().admission.mark(id, readiness)
    }

    fn close(&self, id: SlotId) -> bool {
        let mut slots = self.slots.lock();
        let closed = slots.admission.close(id);
        if closed {
            slots.mailboxes.remove(&id);
        }
        closed
    }
}
