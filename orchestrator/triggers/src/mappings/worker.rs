//! A worker receives a batch, runs it and deletes what was taken, over and over.
//!
//! An idle mapping has one worker, which waits in a long poll. A worker starts another once its own
//! batch has an instance, so messages leave the queue no faster than the host can run them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fcfaas_aws::{MAX_MESSAGES, Message, Queue};
use fcfaas_engine::answer::Answer;
use fcfaas_engine::request::Request;
use fcfaas_model::Result;
use fcfaas_model::catalog::{MappingRecord, new_id};
use fcfaas_model::error::{Retry, summarise_error};
use fcfaas_model::text::brief;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::batch::{self, Item, Record};
use super::filter::Filters;
use super::hidden::{Hidden, PARALLEL_CALLS};
use super::poller::Poller;
use super::room::Held;

/// The longest that SQS lets a call wait for messages.
const LONG_POLL: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How often a mapping that may not run looks whether it may.
const RECHECK: Duration = Duration::from_secs(1);
/// How long a batch that finds no room to run is held before it goes back to its queue.
const PATIENCE: Duration = Duration::from_secs(300);
const DELETE_ATTEMPTS: u32 = 6;

struct Worker {
    poller: Arc<Poller>,
    /// Received messages, oldest first. Between batches, those that did not fit the last one.
    items: Vec<Item>,
    /// Counts the messages of the present turn.
    memory: Vec<Held>,
    /// The deletion of the last batch, which goes on while the next is received.
    deletion: Option<JoinHandle<()>>,
}

/// Runs a worker that `poller` has already counted.
pub fn work(poller: Arc<Poller>) -> BoxFuture<'static, ()> {
    let worker = Worker {
        poller,
        items: Vec::new(),
        memory: Vec::new(),
        deletion: None,
    };
    Box::pin(worker.run())
}

fn back_off(failures: u32) -> Duration {
    let pause = (SHORTEST_PAUSE * (1 << failures.min(16))).min(LONGEST_PAUSE);
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

impl Worker {
    async fn run(mut self) {
        let (poller, mut failures) = (self.poller.clone(), 0);
        while !poller.is_over() {
            let (outcome, pause) = match poller.limit() {
                Ok(0) => (Ok(false), RECHECK),
                Err(error) => (Err(error), RECHECK),
                Ok(_) if poller.room.is_full() => (Ok(false), SHORTEST_PAUSE),
                Ok(_) => match self.take_turn().await {
                    Ok(is_wanted) => (Ok(is_wanted), Duration::ZERO),
                    Err(error) => {
                        poller.disconnect().await;
                        (Err(error), back_off(failures))
                    }
                },
            };
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            if let Err(error) = &outcome {
                poller.report(|it| &mut it.stoppage, Some(error.to_string()));
            }
            if self.may_leave(outcome.unwrap_or(false), !pause.is_zero()) {
                return;
            }
            if !pause.is_zero() {
                poller.pause(pause).await;
            }
        }
    }

    /// Uncounts this worker if there are too many, or if it is not wanted and another is receiving.
    fn may_leave(&self, is_wanted: bool, is_stuck: bool) -> bool {
        let limit = self.poller.limit().unwrap_or(0);
        let mut workers = self.poller.workers.lock();
        let is_spare = workers.count > limit || is_stuck || !is_wanted && workers.receiving > 0;
        let leaves = is_spare && workers.count > 1;
        workers.count -= usize::from(leaves);
        leaves
    }

    /// Runs what one round of receiving gives. Returns whether the queue seems to need this worker.
    async fn take_turn(&mut self) -> Result<bool> {
        let poller = self.poller.clone();
        let Some(queue) = poller.stopping.run_until_cancelled(poller.queue()).await else {
            return Ok(false);
        };
        let (queue, hidden) = (queue?, Hidden::new(poller.clone()));
        let outcome = tokio::select! {
            outcome = self.receive_and_run(&queue, &hidden) => outcome,
            never = hidden.keep_hiding(&queue) => match never {},
        };
        self.items.clear();
        self.memory.clear();
        hidden.release(&queue).await;
        outcome
    }

    async fn receive_and_run(&mut self, queue: &Arc<Queue>, hidden: &Hidden) -> Result<bool> {
        self.poller.workers.lock().receiving += 1;
        let received = self.receive(queue, hidden).await;
        self.poller.workers.lock().receiving -= 1;
        // What was received before an error still runs.
        let is_full = received.as_ref().is_ok_and(|it| *it);
        let mut has_failed = false;
        while !self.items.is_empty() && self.poller.limit()? > 0 {
            let record = self.poller.record();
            let count = batch::fitting(&self.items, record.batch_size as usize);
            let items = Vec::from_iter(self.items.drain(..count));
            let Some(taken) = self.run_batch(&record, &items, is_full).await else {
                break;
            };
            has_failed |= taken.is_err();
            (self.poller).report(|it| &mut it.failure, taken.as_ref().err().cloned());
            self.settle(queue, hidden, items, &taken.unwrap_or_default())
                .await;
        }
        received.map(|_| is_full && !has_failed)
    }

    /// Fills a batch, for as long as its window allows. Returns whether the batch is full.
    async fn receive(&mut self, queue: &Arc<Queue>, hidden: &Hidden) -> Result<bool> {
        let (poller, mut window_ends) = (self.poller.clone(), None::<Instant>);
        loop {
            let record = poller.record();
            let size = if record.unwraps() {
                1
            } else {
                record.batch_size as usize
            };
            if batch::fitting(&self.items, size) < self.items.len() || self.items.len() >= size {
                return Ok(true);
            }
            let (now, left) = (Instant::now(), window_ends.map(|it| it - Instant::now()));
            if left.is_some_and(|it| it.is_zero()) || poller.room.is_full() || poller.limit()? == 0
            {
                return Ok(false);
            }
            // SQS counts whole seconds.
            let wait = left.map_or(LONG_POLL, |it| {
                LONG_POLL.min(it + Duration::from_millis(500))
            });
            let call = queue.receive(size - self.items.len(), wait);
            let Some(messages) = poller
                .stopping
                .run_until_cancelled(call)
                .await
                .transpose()?
            else {
                return Ok(false);
            };
            poller.report(|it| &mut it.stoppage, None);
            if messages.is_empty() {
                // A server that does not wait must not be called without pause.
                sleep(SHORTEST_PAUSE.saturating_sub(now.elapsed())).await;
                if self.items.is_empty() {
                    return Ok(false);
                }
            }
            self.sort_in(queue, hidden, messages).await?;
            if !self.items.is_empty() {
                let window = Duration::from_secs(record.window_seconds.into());
                window_ends.get_or_insert_with(|| Instant::now() + window);
            }
        }
    }

    /// Adds messages to the batch. As on Lambda, those that match no filter are deleted.
    async fn sort_in(
        &mut self,
        queue: &Arc<Queue>,
        hidden: &Hidden,
        messages: Vec<Message>,
    ) -> Result<()> {
        messages
            .iter()
            .for_each(|it| hidden.add(&it.receipt_handle));
        // The mapping may have changed during the poll.
        if self.poller.limit()? == 0 {
            return Ok(());
        }
        let record = self.poller.record();
        let (filters, mut unwanted) = (Filters::parse(&record.filters)?, Vec::new());
        for message in messages {
            let is_match = filters.pass(&Record::of(&message, &record.queue));
            let item = Item::new(message, &record.queue, record.unwraps());
            if !is_match || item.is_bucket_test() {
                hidden.remove(&item.receipt);
                unwanted.push(item.receipt);
            } else if let Some(twin) = self.items.iter_mut().find(|it| it.id == item.id) {
                // Only the latest receipt of a message is sure to delete it.
                hidden.remove(&std::mem::replace(twin, item).receipt);
            } else {
                self.memory.push(self.poller.room.hold(item.bytes()));
                self.items.push(item);
            }
        }
        self.poller.status.lock().filtered += unwanted.len() as u64;
        self.delete(queue, unwanted).await;
        Ok(())
    }

    /// Says which items the function took, or why it took none. `None` if it never saw them.
    async fn run_batch(
        &self,
        record: &MappingRecord,
        items: &[Item],
        is_full: bool,
    ) -> Option<Result<Vec<bool>, String>> {
        let event = match batch::event(items) {
            Ok(event) => Bytes::from(event),
            Err(why) => return Some(Err(why)),
        };
        let (began, mut refusals) = (Instant::now(), 0);
        let answer = loop {
            match self.invoke(record, event.clone(), is_full).await {
                Ok(answer) => break answer,
                Err(error) if matches!(error.kind.retry(), Retry::Never | Retry::MayHaveRun) => {
                    return Some(Err(brief(&error.to_string())));
                }
                Err(error) => (self.poller).report(|it| &mut it.failure, Some(error.to_string())),
            }
            self.poller.pause(back_off(refusals.min(4))).await;
            refusals += 1;
            if began.elapsed() > PATIENCE || self.poller.limit().unwrap_or(0) == 0 {
                return None;
            }
        };
        Some(match answer.failed {
            true => Err(brief(&format!(
                "the function failed with {}",
                summarise_error(&answer.payload).0
            ))),
            false => batch::taken(
                items,
                &answer.payload,
                record.reports_failures && !record.unwraps(),
            ),
        })
    }

    async fn invoke(&self, record: &MappingRecord, event: Bytes, is_full: bool) -> Result<Answer> {
        let (queue_place, has_instance) = oneshot::channel::<()>();
        let request = Request {
            is_event: true,
            queue_place: Some(Box::new(queue_place)),
            ..Request::new(new_id(), event)
        };
        let mut answer = pin!(
            self.poller
                .control
                .invoker
                .invoke(&record.function, request)
        );
        tokio::select! {
            biased;
            answer = &mut answer => return answer,
            _ = has_instance => self.add_worker(is_full),
        }
        answer.await
    }

    /// Starts a worker if none is receiving, or if the queue has a backlog that is not failing.
    fn add_worker(&self, is_full: bool) {
        let poller = &self.poller;
        let (limit, is_failing) = (
            poller.limit().unwrap_or(0),
            poller.status.lock().failure.is_some(),
        );
        let mut workers = poller.workers.lock();
        let is_needed = match is_failing {
            true => workers.count == 1,
            false => is_full || workers.receiving == 0,
        };
        if is_needed && workers.count < limit {
            workers.count += 1;
            poller.tasks.spawn(work(poller.clone()));
        }
    }

    /// Deletes the items that were taken. The others reappear after the visibility time-out.
    async fn settle(
        &mut self,
        queue: &Arc<Queue>,
        hidden: &Hidden,
        items: Vec<Item>,
        taken: &[bool],
    ) {
        let (count, mut receipts, mut failed) = (items.len(), Vec::new(), Vec::new());
        for (place, item) in items.into_iter().enumerate() {
            if taken.get(place) == Some(&true) {
                hidden.remove(&item.receipt);
                receipts.push(item.receipt);
            } else if !item.follows_any(&failed) {
                hidden.remove(&item.receipt);
                failed.push(item);
            }
        }
        // A FIFO group's later messages go back at once, and the queue holds them behind its first.
        self.items.retain(|it| !it.follows_any(&failed));
        {
            let mut status = self.poller.status.lock();
            status.taken += receipts.len() as u64;
            status.failed += (count - receipts.len()) as u64;
        }
        self.delete(queue, receipts).await;
    }

    /// Waits for the last deletion, and starts this one.
    async fn delete(&mut self, queue: &Arc<Queue>, receipts: Vec<String>) {
        if receipts.is_empty() {
            return;
        }
        if let Some(earlier) = self.deletion.take() {
            let _ = earlier.await;
        }
        let (poller, queue) = (self.poller.clone(), queue.clone());
        self.deletion = Some(self.poller.tasks.spawn(async move {
            let calls = stream::iter(receipts.chunks(MAX_MESSAGES));
            (calls.for_each_concurrent(PARALLEL_CALLS, |it| delete(&poller, &queue, it))).await;
        }));
    }
}

async fn delete(poller: &Poller, queue: &Queue, receipts: &[String]) {
    for attempt in 1..=DELETE_ATTEMPTS {
        match queue.delete(receipts).await {
            Ok(()) => return poller.report(|it| &mut it.undeleted, None),
            Err(error) if error.is_outage() && attempt < DELETE_ATTEMPTS => {
                sleep(back_off(attempt)).await
            }
            Err(error) => {
                let problem = format!("messages will run again, as they were not deleted: {error}");
                return poller.report(|it| &mut it.undeleted, Some(problem));
            }
        }
    }
}
