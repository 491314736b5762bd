//! Stored executions of workflows. Each is stored from before it is accepted until it expires.
//! Only its name, status and times stay in memory.
//!
//! Each workflow's [queue](queue) gives a *turn* to the executions that are due. An Express
//! execution runs whole in its turn, and starts again if that is cut short. A Standard one runs
//! until it only waits, and has a journal from which its next turn goes on.

mod accepting;
mod callbacks;
mod children;
mod editor;
mod everywhere;
mod express;
mod history;
mod index;
mod offers;
mod queue;
mod record;
mod standard;
mod standing;
mod storage;
mod tasks;
mod token;
mod turn;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use accepting::StartRequest;
pub use callbacks::{ActivityTask, Message, Receipt};
pub use everywhere::Selection;
use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::error::NotFound;
use fcfaas_model::{Error, Result, ensure};
use fcfaas_store::Error as StoreError;
pub use history::{HistoryPage, HistoryRange, Timeline, Wait};
pub use index::Summary;
use offers::Offers;
use parking_lot::Mutex;
use queue::{ExecutionQueue, Live, WorkflowId};
pub use record::{End, ExecutionId, ExecutionRecord, Status};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::cluster::Cluster;
use crate::invoker::Invoker;
use crate::peers::Peers;
use crate::records::Records;
use crate::registry::{Registry, WorkflowEntry};
use crate::services::Services;

/// The limits on one workflow's executions.
#[derive(Debug, Clone, Copy)]
pub struct ExecutionLimits {
    pub max_running: usize,
    /// The limit on the disk space of unfinished executions.
    pub backlog_bytes: u64,
    /// How long an execution that has ended is kept.
    pub retention: Duration,
    pub retention_bytes: u64,
    /// How long a shutdown waits for requests in flight.
    pub drain: Duration,
}

pub struct Executions {
    records: Records,
    registry: Arc<Registry>,
    invoker: Arc<Invoker>,
    cluster: Arc<Cluster>,
    peers: Arc<Peers>,
    services: Arc<Services>,
    limits: ExecutionLimits,
    queues: Mutex<HashMap<WorkflowId, Arc<ExecutionQueue>>>,
    offers: Offers,
    /// Cancelled when the daemon begins to shut down.
    stopping: CancellationToken,
}

impl Executions {
    pub fn new(
        records: Records,
        invoker: Arc<Invoker>,
        cluster: Arc<Cluster>,
        peers: Arc<Peers>,
        services: Arc<Services>,
        limits: ExecutionLimits,
    ) -> Arc<Self> {
        let (queues, offers, stopping) = Default::default();
        Arc::new(Self {
            registry: invoker.registry.clone(),
            records,
            invoker,
            cluster,
            peers,
            limits,
            queues,
            offers,
            services,
            stopping,
        })
    }

    /// An execution on this host, which does not expire while the result is held.
    fn find(&self, workflow: &WorkflowId, id: &ExecutionId) -> Option<Live> {
        self.queue(workflow)?.find(id)
    }

    fn queue(&self, workflow: &WorkflowId) -> Option<Arc<ExecutionQueue>> {
        self.queues.lock().get(workflow).cloned()
    }

    /// Deleting the workflow waits for the returned token, so that no record is left behind.
    fn open_queue(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
    ) -> Result<(Arc<ExecutionQueue>, TaskTrackerToken)> {
        let (mut queues, owner) = (self.queues.lock(), WorkflowId::from(workflow));
        ensure!(self.entry_of(&owner).is_some(), deleted(&owner));
        let queue = queues.entry(owner.clone()).or_insert_with(|| {
            let queue = Arc::new(ExecutionQueue::new(owner, self.limits.max_running));
            self.start_giving_turns(&queue);
            queue
        });
        Ok((queue.clone(), queue.tasks.token()))
    }

    fn reason_for_discarding(&self, queue: &ExecutionQueue) -> Error {
        match self.entry_of(&queue.owner) {
            Some(_) => StoreError::Ousted.into(),
            None => deleted(&queue.owner).into(),
        }
    }

    /// `None` if the workflow has been deleted, even if another has taken its name.
    fn entry_of(&self, owner: &WorkflowId) -> Option<Arc<WorkflowEntry>> {
        let entry = self.registry.workflow(&owner.name).ok();
        entry.filter(|entry| WorkflowId::from(&entry.record) == *owner)
    }
}

fn deleted(workflow: &WorkflowId) -> NotFound {
    NotFound(format!("the workflow {} has been deleted", workflow.name))
}
