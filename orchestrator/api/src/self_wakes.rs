//! Keeps a connection that wakes itself from waking a second thread.
//!
//! Hyper passes each body to its handler over a channel within one task. Tokio treats that wake as
//! a yield, and wakes an idle worker to steal the task, which delays the request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// A future that still wakes itself after this many polls really does want to yield.
const POLLS_IN_A_ROW: u32 = 2;

const IDLE: u8 = 0;
const POLLED: u8 = 1;
const WOKEN_WHILE_POLLED: u8 = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let state = (self.state).compare_exchange(POLLED, WOKEN_WHILE_POLLED, SeqCst, SeqCst);
        if state == Err(IDLE) {
            self.task.wake();
        }
    }
}

/// Runs `future`, and polls it again at once if it is woken while it is being polled.
pub async fn absorb<F: Future>(future: F) -> F::Output {
    let (mut future, relay) = (pin!(future), Arc::<Relay>::default());
    let waker = Waker::from(relay.clone());
    poll_fn(|task| {
        relay.task.register(task.waker());
        for _ in 0..POLLS_IN_A_ROW {
            relay.state.store(POLLED, SeqCst);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if relay.state.swap(IDLE, SeqCst) == POLLED || poll.is_ready() {
                return poll;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use tokio::sync::mpsc;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicU32);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn one_wake_is_absorbed_and_a_run_of_them_yields() {
        let after = |mut self_wakes: u32| {
            let future = poll_fn(|task| {
                (self_wakes > 0).then(|| task.waker().wake_by_ref());
                self_wakes = self_wakes.saturating_sub(1);
                Poll::<()>::Pending
            });
            let wakes = Arc::<Wakes>::default();
            let waker = Waker::from(wakes.clone());
            let _ = pin!(absorb(future)).poll(&mut Context::from_waker(&waker));
            wakes.0.load(SeqCst)
        };
        assert_eq!([0, 1, 2, 1000].map(after), [0, 0, 1, 1]);
    }

    #[tokio::test]
    async fn no_wake_from_another_thread_is_lost() {
        let (sender, mut receiver) = mpsc::channel(1);
        std::thread::spawn(move || (0..20_000).try_for_each(|it| sender.blocking_send(it)));
        let count = absorb(async {
            let mut count = 0;
            while receiver.recv().await.is_some() {
                count += 1;
            }
            count
        });
        assert_eq!(count.await, 20_000);
    }
}
