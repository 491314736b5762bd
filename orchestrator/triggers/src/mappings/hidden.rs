//! Keeps the messages that a worker holds from reappearing in their queue.
//!
//! A batch may wait for its window, for an instance or for memory. Without this, that wait could
//! make a message run twice at once, or use up its attempts before the function had seen it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_aws::{MAX_MESSAGES, Queue};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::poller::Poller;

/// How many calls about one batch are under way at once.
pub const PARALLEL_CALLS: usize = 8;

/// A worker's messages, by receipt handle, with the time at which each was last hidden.
pub struct Hidden {
    since: Mutex<HashMap<String, Instant>>,
    poller: Arc<Poller>,
}

impl Hidden {
    pub fn new(poller: Arc<Poller>) -> Self {
        let since = Mutex::default();
        Self { since, poller }
    }

    pub fn add(&self, receipt: &str) {
        self.since.lock().insert(receipt.to_owned(), Instant::now());
    }

    pub fn remove(&self, receipt: &str) {
        self.since.lock().remove(receipt);
    }

    /// Hides each message again when half of the queue's visibility time-out has passed.
    pub async fn keep_hiding(&self, queue: &Queue) -> Infallible {
        let half = queue.visibility / 2;
        loop {
            let oldest = self.since.lock().values().min().copied();
            sleep_until(oldest.unwrap_or_else(Instant::now) + half).await;
            let (now, mut due) = (Instant::now(), Vec::new());
            for (receipt, hidden) in self.since.lock().iter_mut() {
                // Those that are nearly due go along, so that the calls are few.
                if now - *hidden >= half * 3 / 4 {
                    *hidden = now;
                    due.push(receipt.clone());
                }
            }
            self.hide(queue, &due, queue.visibility).await;
        }
    }

    /// Gives every message back to the queue at once.
    pub async fn release(&self, queue: &Queue) {
        let receipts = Vec::from_iter(std::mem::take(&mut *self.since.lock()).into_keys());
        self.hide(queue, &receipts, Duration::ZERO).await;
    }

    /// A failure only changes when the messages reappear, so it is not retried.
    async fn hide(&self, queue: &Queue, receipts: &[String], time: Duration) {
        let calls = stream::iter(receipts.chunks(MAX_MESSAGES));
        let calls = calls.for_each_concurrent(PARALLEL_CALLS, |receipts| async move {
            let error = queue.hide(receipts, time).await.err();
            let problem = error.map(|it| format!("cannot change the visibility of messages: {it}"));
            self.poller.report(|it| &mut it.unhidden, problem);
        });
        calls.await;
    }
}
