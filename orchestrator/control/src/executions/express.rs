//! An Express execution's turn, in which it is attempted from its start until it ends.

use std::time::Duration;

use fcfaas_engine::workflow::{Ending, Run};
use fcfaas_model::error::Retry;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Result};

use super::record::{End, ExecutionRecord};
use super::turn::{BackOff, MAX_ATTEMPTS, Turn};

/// How long a shutdown lets an attempt go on, since a second attempt repeats its effects.
const GRACE: Duration = Duration::from_secs(5);

impl Turn {
    pub async fn run_express(&self) {
        let mut back_off = BackOff::default();
        while let Some(place) = self.queue_place().await {
            let Ok(record) = self.persist(|| self.count_attempts(1)).await else {
                return;
            };
            let end = match record.attempts > MAX_ATTEMPTS {
                true => Some(End::of_host(
                    "the daemon stopped, or lost the instance, in every attempt",
                )),
                false => {
                    let run = self.request(&record, place);
                    self.attempt(record, run).await
                }
            };
            match end {
                Some(end) => return self.finish(None, end).await,
                None => self.unless_interrupted(back_off.pause()).await,
            };
        }
    }

    /// An attempt that a shutdown or the loss of the lease cuts short, or that finds no room, is not counted.
    async fn attempt(&self, record: ExecutionRecord, mut run: Run) -> Option<End> {
        run.input = record.input.into();
        let (stop, history) = (run.stop.clone(), Some(run.history.clone()));
        self.live.running.lock().as_mut()?.history = history;
        let grace = GRACE.min(self.executions.limits.drain / 2);
        let has_run = match self.execute(run, grace).await.map(|ran| ran.ending) {
            Ok(Some(Ending::Aborted)) if stop.is_cancelled() => false,
            Ok(ending) => return ending.map(End::from),
            Err(error) if error.kind.retry() == Retry::WhenThereIsRoom => false,
            Err(_) if !self.executions.peers.may_work() => false,
            Err(error) => {
                let (workflow, cause) = (&self.live.queue.owner.name, brief(&error.to_string()));
                tracing::warn!(%workflow, "an execution could not run: {cause}");
                if error.kind.retry() == Retry::Never || record.attempts >= MAX_ATTEMPTS {
                    return Some(End::of_host(&cause));
                }
                true
            }
        };
        if !has_run {
            let _counted_after_all = self.persist(|| self.count_attempts(-1)).await;
        }
        None
    }

    async fn count_attempts(&self, change: i32) -> Result<ExecutionRecord> {
        let mut editor = self.edit().await?;
        let mut record = editor.read().await?.context("the execution has gone")?;
        record.attempts = record.attempts.saturating_add_signed(change);
        record.history.clear();
        editor.write(record).await
    }
}
