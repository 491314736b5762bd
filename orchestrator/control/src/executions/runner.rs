//! The task that runs one execution to its end, and alone updates the execution's record.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::workflow::{Ending, History, Run};
use fcfaas_model::error::Retry;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Result, ensure};
use fcfaas_store::Error as StoreError;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::Failure;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Executions;
use super::queue::{ExecutionQueue, Handle};
use super::record::{End, ExecutionRecord, Status};

/// The limit on attempts that end in a crash, a lost instance or another transient error.
const MAX_ATTEMPTS: u32 = 5;
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
/// How long a shutdown lets an attempt go on, since a second attempt repeats its effects.
const GRACE: Duration = Duration::from_secs(5);

pub struct Runner {
    pub executions: Arc<Executions>,
    pub queue: Arc<ExecutionQueue>,
    pub key: String,
    pub live: Arc<Handle>,
}

impl Runner {
    /// The execution's first record must be on disk.
    pub fn spawn(self) {
        self.live.accepted.cancel();
        self.queue.tasks.clone().spawn(async move {
            let _left = self.live.left.clone().drop_guard();
            let _turn = self.unless_interrupted(self.queue.turns.acquire()).await;
            let place = self.queue.queue_places.clone().acquire_owned();
            let place = self.unless_interrupted(place).await.and_then(Result::ok);
            // Boxed, so that an execution that waits for its turn takes little memory.
            Box::pin(self.run_to_end(place)).await;
        });
    }

    async fn run_to_end(&self, mut place: Option<OwnedSemaphorePermit>) {
        let (mut back_off, mut unwritten) = (SHORTEST_BACK_OFF, None);
        while !self.must_leave() {
            match self.step(&mut unwritten, &mut place).await {
                Ok(true) => return,
                Ok(false) => drop(self.unless_interrupted(sleep(back_off)).await),
                Err(error) => {
                    let workflow = &self.queue.owner.name;
                    tracing::error!(%workflow, "an execution is held up: {error}");
                    // A stop does not end this pause, since recording the stop needs the disk too.
                    let pause = self.stopping().run_until_cancelled(sleep(back_off));
                    self.queue.discarded.run_until_cancelled(pause).await;
                    if self.stopping().is_cancelled() {
                        return;
                    }
                }
            }
            back_off = (back_off * 2).min(LONGEST_BACK_OFF);
        }
    }

    /// Ends the execution or makes one attempt at it, and returns whether it has ended. `unwritten`
    /// keeps an end that could not be stored, so that the execution is not run again.
    async fn step(
        &self,
        unwritten: &mut Option<End>,
        place: &mut Option<OwnedSemaphorePermit>,
    ) -> Result<bool> {
        let records = &self.executions.records;
        let Some(mut record) = records.get::<ExecutionRecord>(&self.key).await? else {
            self.note(None);
            return Ok(true);
        };
        if record.end.is_none() {
            record = match unwritten.take().or_else(|| self.reason_to_end(&record)) {
                None => self.attempt(record, place.take()).await?,
                end => ExecutionRecord { end, ..record },
            };
            unwritten.clone_from(&record.end);
        }
        let record = self.with_history(record).await?;
        let record = records.put(&self.key, record).await?;
        if record.end.is_some() {
            self.note(Some(&record));
            self.executions.expire(&self.queue).await;
        }
        Ok(record.end.is_some())
    }

    fn reason_to_end(&self, record: &ExecutionRecord) -> Option<End> {
        let cut_short = || failure("the daemon stopped, or lost the instance, in every attempt");
        (self.aborted()).or_else(|| (record.attempts >= MAX_ATTEMPTS).then(cut_short))
    }

    /// An attempt that a shutdown or the loss of the lease cuts short, or that finds no room, is not counted.
    async fn attempt(
        &self,
        mut record: ExecutionRecord,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<ExecutionRecord> {
        let Some(entry) = self.executions.entry_of(&self.queue.owner) else {
            // The workflow has been deleted, so the execution is about to be discarded.
            return Ok(record);
        };
        ensure!(self.executions.peers.may_work(), StoreError::Ousted);
        record.workflow = entry.record.clone();
        record.attempts += 1;
        record.history.clear();
        let mut record = self.executions.records.put(&self.key, record).await?;

        let history = History::default();
        *self.live.history.lock() = Some(history.clone());
        let stop = self.live.stop.child_token();
        let run = Run {
            name: record.id.0.clone(),
            input: record.input.clone().into(),
            trace_id: record.trace_id.clone(),
            depth: 0,
            is_background: true,
            queue_place: Some(Box::new(place)),
            gate: None,
            stop: stop.clone(),
            history,
        };
        let shutdown = async {
            self.stopping().cancelled().await;
            sleep(GRACE.min(self.executions.limits.drain / 2)).await;
        };
        let cut_short = async {
            tokio::select! {
                () = shutdown => {}
                () = self.executions.peers.loss_of_lease() => {}
            }
            stop.cancel();
            std::future::pending().await
        };
        let ran = tokio::select! {
            ran = self.executions.invoker.execute(&entry, run) => ran,
            never = cut_short => never,
        };
        record.end = match ran.map(|ran| ran.ending) {
            Ok(Ending::Aborted) if stop.is_cancelled() => {
                record.attempts -= 1;
                None
            }
            Ok(ending) => Some(ending.into()),
            Err(error) if error.kind.retry() == Retry::WhenThereIsRoom => {
                record.attempts -= 1;
                None
            }
            Err(error) => {
                let (workflow, cause) = (&self.queue.owner.name, brief(&error.to_string()));
                tracing::warn!(%workflow, "an execution could not run: {cause}");
                (error.kind.retry() == Retry::Never || record.attempts >= MAX_ATTEMPTS)
                    .then(|| failure(&cause))
            }
        };
        record.end = record.end.or_else(|| self.aborted());
        Ok(record)
    }

    async fn with_history(&self, mut record: ExecutionRecord) -> Result<ExecutionRecord> {
        let Some(history) = self.live.history.lock().clone() else {
            return Ok(record);
        };
        let filled = blocking(move || {
            record.set_history(&history);
            Ok(record)
        });
        filled.await.context("cannot keep its history")
    }

    /// Puts the ended execution in the index, or removes it if its record has gone.
    fn note(&self, ended: Option<&ExecutionRecord>) {
        let mut state = self.queue.state.lock();
        match ended {
            Some(record) => state.index.put(&self.key, record.into()),
            None => state.index.forget(&self.key),
        }
        state.live.remove(&self.key);
    }

    fn aborted(&self) -> Option<End> {
        let reason = self.live.stop_reason.lock().clone();
        reason.map(|reason| End::without_output(Status::Aborted, reason))
    }

    /// Whether the task must end now. During a shutdown it stays only to record a stop.
    fn must_leave(&self) -> bool {
        self.queue.discarded.is_cancelled()
            || self.stopping().is_cancelled() && !self.live.stop.is_cancelled()
    }

    async fn unless_interrupted<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let wait = self.stopping().run_until_cancelled(wait);
        self.live.stop.run_until_cancelled(wait).await.flatten()
    }

    fn stopping(&self) -> &CancellationToken {
        &self.executions.stopping
    }
}

fn failure(cause: &str) -> End {
    let failure = Failure {
        error: Some("States.Runtime".to_owned()),
        cause: Some(cause.to_owned()),
    };
    End::without_output(Status::Failed, failure)
}
