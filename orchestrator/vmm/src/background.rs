//! Runs blocking work on other threads, so that it does not stall requests.

use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::thread;

use fcfaas_model::{Result, host_error};
use tokio::sync::{Semaphore, oneshot};

use crate::host::cpu;

/// Yields to requests, but not so much that they starve this work, which frees memory.
const NICENESS: i32 = 10;

/// Runs file or CPU work that a caller waits for. The work starts before the future is polled.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let running = tokio::task::spawn_blocking(work);
    async { running.await? }
}

/// Runs work that no request waits for, on at most one thread for each processor.
pub async fn at_low_priority<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    static THREADS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cpu::count() as usize));
    let (turn, (sender, outcome)) = (THREADS.acquire().await, oneshot::channel());
    // A thread cannot raise its priority again, so use a new thread rather than one of Tokio's.
    let lowered = move || {
        let _turn = turn;
        let _ = rustix::process::nice(NICENESS);
        let _ = sender.send(work());
    };
    // One of Tokio's blocking threads joins the new thread, so that a shutdown waits for the work.
    tokio::task::spawn_blocking(|| thread::Builder::new().spawn(lowered).map(|it| it.join()));
    outcome
        .await
        .map_err(|_| host_error!("background work was lost"))?
}

/// Runs `task` on a thread of its own, which a busy host and busy tasks delay as little as it may.
pub fn run_promptly(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || {
            let _only_root_may = rustix::process::nice(-2 * NICENESS);
            runtime.block_on(task);
        })?;
    Ok(())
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
