//! Serves a connection at low priority while its request has a large body.
//!
//! Such a body takes milliseconds to copy, hash and parse. On Tokio's own threads, every small
//! request would wait behind that.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use fcfaas_vmm::background::behind_other_tasks;
use futures_util::FutureExt;

const LARGE_BYTES: u64 = 256 << 10;

/// Whether a connection's current request is a large one.
#[derive(Clone, Default)]
pub(super) struct Weight(Arc<AtomicBool>);

impl Weight {
    /// Call it from within the connection's future, with the bytes that are known to come.
    pub fn set(&self, body_bytes: u64) {
        self.0.store(body_bytes > LARGE_BYTES, Relaxed);
    }

    /// Runs `connection` to its end, on the threads that suit each of its requests.
    pub async fn follow(self, connection: impl Future<Output = ()> + Send + 'static) {
        let mut rest = Box::pin(connection);
        while let Some(heavy) = self.clone().run_while(false, rest).await
            && let Ok(Some(light)) = behind_other_tasks(self.clone().run_while(true, heavy)).await
        {
            rest = light;
        }
    }

    /// Returns the future if it has not ended by the time that the weight changes.
    async fn run_while<F: Future + Unpin>(self, is_heavy: bool, mut future: F) -> Option<F> {
        let has_changed = poll_fn(|task| match future.poll_unpin(task) {
            Poll::Ready(_) => Poll::Ready(false),
            Poll::Pending if self.0.load(Relaxed) != is_heavy => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        });
        has_changed.await.then_some(future)
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::getpriority_process;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn only_a_large_request_is_served_at_low_priority_and_what_it_spawns_is_not() {
        let niceness = || getpriority_process(None).unwrap();
        let (weight, usual) = (Weight::default(), niceness());
        let (sender, seen) = std::sync::mpsc::channel();
        let connection = weight.clone().follow(async move {
            for bytes in [10, LARGE_BYTES + 1, 0, u64::MAX] {
                weight.set(bytes);
                yield_now().await;
                let spawned = tokio::spawn(async move { niceness() }).await.unwrap();
                sender.send((niceness() > usual, spawned > usual)).unwrap();
            }
        });
        connection.await;
        let expected = [false, true, false, true].map(|is_lowered| (is_lowered, false));
        assert_eq!(Vec::from_iter(seen), expected);
    }
}
