//! Gives turns to the executions that are due, and what both types' turns have in common.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::workflow::{Ran, Run};
use fcfaas_model::{Error, ErrorKind, Result, ensure};
use fcfaas_store::Error as StoreError;
use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::editor::Editor;
use super::queue::{ExecutionQueue, Live, Running};
use super::record::{End, ExecutionRecord};
use super::standing::{Entry, between};
use super::{Executions, deleted};

/// How often in a row an execution may lose its instance.
pub const MAX_ATTEMPTS: u32 = 5;
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
/// Sleeps are by the monotonic clock and due times by the wall clock, which may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// One execution's right to run.
pub struct Turn {
    pub executions: Arc<Executions>,
    pub live: Live,
    /// Cancelled once the execution has ended or been discarded.
    pub stop: CancellationToken,
}

/// A pause that doubles with each use.
pub struct BackOff(Duration);

impl Default for BackOff {
    fn default() -> Self {
        Self(SHORTEST_BACK_OFF)
    }
}

impl BackOff {
    pub async fn pause(&mut self) {
        sleep(self.0).await;
        self.0 = (self.0 * 2).min(LONGEST_BACK_OFF);
    }
}

/// How long to sleep before looking again whether `time` has come.
pub fn time_until(time: Option<Timestamp>) -> Duration {
    let left = time.map(|it| between(Timestamp::now(), it));
    left.map_or(Duration::MAX, |it| it.min(LONGEST_SLEEP))
}

impl Executions {
    pub(super) fn start_giving_turns(self: &Arc<Self>, queue: &Arc<ExecutionQueue>) {
        let (this, own) = (self.clone(), queue.clone());
        queue.tasks.spawn(async move {
            let giving = this.stopping.run_until_cancelled(this.give_turns(&own));
            own.discarded.run_until_cancelled(giving).await;
        });
    }

    async fn give_turns(self: &Arc<Self>, queue: &Arc<ExecutionQueue>) {
        while let Ok(permit) = queue.turns.clone().acquire_owned().await {
            let turn = loop {
                match self.next_turn(queue) {
                    Ok(turn) => break turn,
                    Err(due) => drop(timeout(time_until(due), queue.rescheduled.notified()).await),
                }
            };
            queue.tasks.spawn(turn.run(permit));
        }
    }

    /// Fails with the time at which the first execution is due, if none is due now.
    fn next_turn(self: &Arc<Self>, queue: &Arc<ExecutionQueue>) -> Result<Turn, Option<Timestamp>> {
        let mut state = queue.state.lock();
        let (due, key) = state.index.first_due().cloned().ok_or(None)?;
        ensure!(due <= Timestamp::now(), Some(due));
        state.index.set_due(&key, None);
        let (live, stop) = (queue.hold(&mut state, key), queue.discarded.child_token());
        *live.running.lock() = Some(Running {
            stop: stop.clone(),
            history: None,
        });
        let executions = self.clone();
        Ok(Turn {
            executions,
            live,
            stop,
        })
    }
}

impl Turn {
    async fn run(self, _permit: OwnedSemaphorePermit) {
        let is_standard = async || {
            let mut editor = self.executions.edit(&self.live).await?;
            let running = editor.stored().await?.filter(|it| !it.has_ended);
            Ok(running.map(|it| it.standing.is_some()))
        };
        match self.persist(is_standard).await {
            // Boxed, as each is large and a turn needs only one.
            Ok(Some(true)) => Box::pin(self.run_standard()).await,
            Ok(Some(false)) => Box::pin(self.run_express()).await,
            Ok(None) | Err(_) => {}
        }
        if let Ok(mut editor) = self.executions.edit(&self.live).await {
            editor.end_turn();
        }
    }

    /// The lock on the execution, unless it has been stopped.
    pub async fn edit(&self) -> Result<Editor<'_>> {
        let editor = self.executions.edit(&self.live).await?;
        let stopped = Error::new(ErrorKind::NotFound, "the execution has been stopped");
        ensure!(!self.stop.is_cancelled(), stopped);
        Ok(editor)
    }

    /// Repeats `step` while the disk or the bucket fails, so that no result has to be made again.
    /// It gives up if the turn is stopped or the daemon shuts down.
    pub async fn persist<T, F>(&self, step: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut back_off = BackOff::default();
        loop {
            match step().await {
                Err(error) if !self.must_leave() && error.kind != ErrorKind::TooLarge => {
                    let workflow = &self.live.queue.owner.name;
                    tracing::error!(%workflow, "an execution is held up: {error}");
                    self.unless_interrupted(back_off.pause()).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Stores the execution's end, with the history of an Express attempt or a journal's last entry.
    pub async fn finish(&self, last: Option<&Entry>, end: End) {
        let finish = async || {
            let mut editor = self.edit().await?;
            let Some(record) = editor.read().await? else {
                return Ok(());
            };
            let record = self.live.with_history(record).await?;
            editor.finish(record, last, end.clone()).await
        };
        // If this fails, a later turn goes on from what is stored.
        let _ = self.persist(finish).await;
    }

    /// Waits until the execution may queue for an instance. `None` if the turn must end.
    pub async fn queue_place(&self) -> Option<OwnedSemaphorePermit> {
        let place = self.live.queue.queue_places.clone().acquire_owned();
        self.unless_interrupted(place).await?.ok()
    }

    /// A request to run `record`, whose input and mode are yet to be set.
    pub fn request(&self, record: &ExecutionRecord, place: OwnedSemaphorePermit) -> Run {
        Run {
            name: record.id.0.clone(),
            machine: Some(record.workflow.clone()),
            trace_id: record.trace_id.clone(),
            is_background: true,
            queue_place: Some(Box::new(place)),
            stop: self.stop.child_token(),
            ..Run::default()
        }
    }

    /// Runs the execution. It is cut short if this host loses its lease, or `grace` after a
    /// shutdown has begun.
    pub async fn execute(&self, run: Run, grace: Duration) -> Result<Ran> {
        let (executions, owner) = (&self.executions, &self.live.queue.owner);
        let entry = executions.entry_of(owner).ok_or_else(|| deleted(owner))?;
        ensure!(executions.peers.may_work(), StoreError::Ousted);
        let (stop, history) = (run.stop.clone(), run.history.clone());
        let shutdown = async {
            executions.stopping.cancelled().await;
            if history.began().is_some() {
                sleep(grace).await;
            }
        };
        let cut_short = async {
            tokio::select! {
                () = shutdown => {}
                () = executions.peers.loss_of_lease() => {}
            }
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            ran = executions.run(&entry, run) => ran,
            never = cut_short => never,
        }
    }

    pub fn must_leave(&self) -> bool {
        self.stop.is_cancelled() || self.executions.stopping.is_cancelled()
    }

    pub async fn unless_interrupted<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let wait = self.executions.stopping.run_until_cancelled(wait);
        self.stop.run_until_cancelled(wait).await.flatten()
    }
}
