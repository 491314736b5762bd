//! Keeps the messages that a worker holds from reappearing in their queue.
//!
//! A batch may wait for its window, for an instance or for memory. Without this, that wait could
//! make a message run twice at once, or use up its attempts before the function had seen it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use fcfaas_aws::{MAX_MESSAGES, Queue};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// How many calls about one batch are under way at once.
pub const PARALLEL_CALLS: usize = 8;

/// The time at which each receipt handle's message was last hidden.
#[derive(Default)]
pub struct Hidden(Mutex<HashMap<String, Instant>>);

impl Hidden {
    pub fn add(&self, receipt: &str) {
        self.0.lock().insert(receipt.to_owned(), Instant::now());
    }

    pub fn remove(&self, receipt: &str) {
        self.0.lock().remove(receipt);
    }

    /// Hides each message again when half of the queue's visibility time-out has passed.
    pub async fn keep_hiding(&self, queue: &Queue) -> Infallible {
        if queue.visibility.is_zero() {
            return std::future::pending().await;
        }
        let half = queue.visibility / 2;
        loop {
            let oldest = self.0.lock().values().min().copied();
            sleep_until(oldest.unwrap_or_else(Instant::now) + half).await;
            let (now, mut due) = (Instant::now(), Vec::new());
            for (receipt, hidden) in self.0.lock().iter_mut() {
                // Those that are nearly due go along, so that the calls are few.
                if now - *hidden >= half * 3 / 4 {
                    *hidden = now;
                    due.push(receipt.clone());
                }
            }
            hide(queue, &due, queue.visibility).await;
        }
    }

    /// Gives every message back to the queue at once.
    pub async fn release(&self, queue: &Queue) {
        let receipts = Vec::from_iter(std::mem::take(&mut *self.0.lock()).into_keys());
        hide(queue, &receipts, Duration::ZERO).await;
    }
}

/// A failure only changes when the messages reappear, so it is not retried.
async fn hide(queue: &Queue, receipts: &[String], time: Duration) {
    let calls = stream::iter(receipts.chunks(MAX_MESSAGES));
    let calls = calls.for_each_concurrent(PARALLEL_CALLS, |receipts| async move {
        if let Err(error) = queue.hide(receipts, time).await {
            tracing::debug!("cannot change the visibility of messages: {error}");
        }
    });
    calls.await;
}
