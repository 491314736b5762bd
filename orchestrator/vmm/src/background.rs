//! Work that would stall requests if it ran among them.

use std::panic::resume_unwind;
use std::thread;

use fcfaas_model::{Result, host_error};
use tokio::sync::oneshot;

/// Low enough to yield to requests, yet not starved by them: this work frees memory.
const NICENESS: i32 = 10;

/// Runs file or CPU work that somebody waits for. It starts at once.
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
    // A thread cannot take its priority back, so a pool's must not lower its own.
    let lowered = move || {
        let _ = rustix::process::nice(NICENESS);
        let _ = sender.send(work());
    };
    // The pool's thread waits, so that a shutdown does.
    tokio::task::spawn_blocking(|| thread::Builder::new().spawn(lowered).map(|it| it.join()));
    outcome
        .await
        .map_err(|_| host_error!("background work was lost"))?
}

/// Runs `work` on up to `threads` threads at once, of which the caller is one. It blocks.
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
