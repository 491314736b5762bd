//! What the workers of one mapping share on this host: its queue, their number, and its status.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_aws::Queue;
use fcfaas_control::Control;
use fcfaas_control::catalog::Following;
use fcfaas_model::catalog::{MappingRecord, Name, State};
use fcfaas_model::{Result, require};
use fcfaas_protocol::Credentials;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::room::Room;

/// How often the queue's visibility time-out is read again.
const REFRESH: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default)]
pub struct Status {
    /// Messages that the function took.
    pub taken: u64,
    /// Messages that the function failed, which stay in the queue.
    pub failed: u64,
    /// Messages that were deleted without being given to the function.
    pub filtered: u64,
    /// Why no messages can be received.
    pub(super) stoppage: Option<String>,
    /// Why the last deletion failed.
    pub(super) undeleted: Option<String>,
    /// Why the last batch failed as a whole.
    pub(super) failure: Option<String>,
    /// Why the last change of visibility failed.
    pub(super) unhidden: Option<String>,
}

impl Status {
    /// Whether the queue cannot empty, whatever the function answers.
    pub fn is_stopped(&self) -> bool {
        self.stoppage.is_some() || self.undeleted.is_some()
    }

    /// The worst present problem.
    pub fn problem(&self) -> Option<&String> {
        let all = [
            &self.stoppage,
            &self.undeleted,
            &self.failure,
            &self.unhidden,
        ];
        all.into_iter().flatten().next()
    }
}

#[derive(Debug)]
pub(super) struct Workers {
    pub count: usize,
    /// How many of them are receiving messages.
    pub receiving: usize,
}

pub(super) struct Connection {
    pub queue: Arc<Queue>,
    keys: Arc<Credentials>,
    opened: Instant,
}

pub(super) struct Poller {
    pub control: Arc<Control>,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
    pub workers: Mutex<Workers>,
    pub status: Mutex<Status>,
    /// The memory of the messages that the tenant's mappings hold.
    pub room: Arc<Room>,
    key: Name,
    record: Following<MappingRecord>,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

/// The credentials of the role of the mapping's function.
fn keys_for(control: &Control, record: &MappingRecord) -> Result<Arc<Credentials>> {
    let target = &record.function;
    let function = &control.registry.function(&target.name)?.record;
    let version = function.version(function.resolve(target.qualifier.as_deref())?)?;
    let role = version.settings.role.as_deref();
    Ok(control.services.keys_of(&target.name.tenant, role)?)
}

pub(super) async fn connect(control: &Control, record: &MappingRecord) -> Result<Connection> {
    let keys = keys_for(control, record)?;
    let queue = control.services.aws.queue(&record.queue, &keys).await?;
    require!(
        !queue.visibility.is_zero(),
        "with a visibility time-out of 0, a message would run many times at once"
    );
    Ok(Connection {
        queue: Arc::new(queue),
        opened: Instant::now(),
        keys,
    })
}

impl Poller {
    /// It counts one worker, which the caller starts.
    pub fn new(
        control: Arc<Control>,
        key: Name,
        record: Following<MappingRecord>,
        room: Arc<Room>,
        (tasks, stopping): (TaskTracker, CancellationToken),
    ) -> Arc<Self> {
        Arc::new(Self {
            workers: Mutex::new(Workers {
                count: 1,
                receiving: 0,
            }),
            status: Mutex::default(),
            connection: Default::default(),
            room,
            control,
            tasks,
            stopping,
            key,
            record,
        })
    }

    pub fn record(&self) -> Arc<MappingRecord> {
        self.record.borrow().clone()
    }

    /// Whether the mapping has been deleted, or the daemon is stopping.
    pub fn is_over(&self) -> bool {
        self.stopping.is_cancelled() || self.record.has_changed().is_err()
    }

    /// Sleeps for `time`, or until the mapping changes or is over.
    pub async fn pause(&self, time: Duration) {
        let mut record = self.record.clone();
        record.mark_unchanged();
        let change = tokio::time::timeout(time, record.changed());
        self.stopping.run_until_cancelled(change).await;
    }

    /// How many batches may run on this host now. No message is received while it is 0 or an error,
    /// since each receipt counts towards the queue's own limit on attempts.
    pub fn limit(&self) -> Result<usize> {
        let record = self.record();
        let seat = self.control.membership.seat(&self.key);
        let Some(seat) = seat.filter(|_| record.is_enabled && !self.is_over()) else {
            return Ok(0);
        };
        let function = &self
            .control
            .registry
            .function(&record.function.name)?
            .record;
        let id = function.resolve(record.function.qualifier.as_deref())?;
        match &function.version(id)?.state {
            State::Active => {}
            State::Pending => return Ok(0),
            State::Failed(why) => fcfaas_model::bail!("the function has failed: {}", why.reason),
        }
        let over_all_hosts = [record.max_concurrency, function.reserved_concurrency];
        let shares = over_all_hosts.into_iter().flatten().map(|limit| {
            let limit = limit as usize;
            limit / seat.hosts + usize::from(seat.rank < limit % seat.hosts)
        });
        Ok(shares.fold(self.control.invoker.max_events(), usize::min))
    }

    /// The queue, with the role's present credentials.
    pub async fn queue(&self) -> Result<Arc<Queue>> {
        let (record, mut held) = (self.record(), self.connection.lock().await);
        let keys = keys_for(&self.control, &record)?;
        let connection = match held.take() {
            Some(it) if it.keys == keys && it.opened.elapsed() < REFRESH => it,
            _ => connect(&self.control, &record).await?,
        };
        Ok(held.insert(connection).queue.clone())
    }

    /// Makes the next use look for the queue again, as it may have been made anew.
    pub async fn disconnect(&self) {
        *self.connection.lock().await = None;
    }

    /// Sets one of the status's problems. A new one goes to the function's log.
    pub fn report(&self, field: fn(&mut Status) -> &mut Option<String>, problem: Option<String>) {
        let earlier = std::mem::replace(field(&mut self.status.lock()), problem.clone());
        let Some(problem) = problem.filter(|it| Some(it) != earlier.as_ref()) else {
            return;
        };
        let record = self.record();
        if let Ok(function) = self.control.registry.function(&record.function.name) {
            function.note(&format!("the queue {}: {problem}", record.queue.name));
        }
    }
}
