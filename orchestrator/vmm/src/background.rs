//! Runs blocking work on other threads, so that it does not stall requests.

use std::panic::resume_unwind;
use std::thread;

use fcfaas_model::{Result, host_error};
use tokio::sync::oneshot;

/// Yields to requests, but not so much that they starve this work, which frees memory.
const NICENESS: i32 = 10;

/// Runs file or CPU work that a caller waits for. The work starts before the future is polled.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let running = tokio::task::spawn_blocking(work);
    async { running.await? }
}

/// Runs work that no request waits for.
pub async fn at_low_priority<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    // A thread cannot raise its priority again, so use a new thread rather than one of Tokio's.
    let lowered = move || {
        let _ = rustix::process::nice(NICENESS);
        let _ = sender.send(work());
    };
    // One of Tokio's blocking threads joins the new thread, so that a shutdown waits for the work.
    tokio::task::spawn_blocking(|| thread::Builder::new().spawn(lowered).map(|it| it.join()));
    outcome
        .await
        .map_err(|_| host_error!("background work was lost"))?
}

/// Runs `work` on up to `threads` threads, including the caller's, and blocks until all finish.
pub fn side_by_side<E: Send>(
    threads: usize,
    work: &(dyn Fn() -> Result<(), E> + Sync),
) -> Result<(), E> {
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        work()?;
        let mut outcomes = helpers.into_iter().map(|helper| helper.join());
        outcomes.try_for_each(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
