//! Runs blocking work on other threads, so that it does not stall requests.

use std::future::poll_fn;
use std::io;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::thread;

use fcfaas_model::{Result, host_error};
use rustix::process::{getpriority_process, nice, setpriority_process};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::host::cpu;

/// Yields to requests, but not so much that they starve this work, which frees memory.
const NICENESS: i32 = 10;

/// The runtime for requests. Its threads do not inherit the priority of the thread that starts them.
pub fn runtime() -> io::Result<Runtime> {
    let usual = getpriority_process(None)?;
    let restore = move || {
        let _only_root_may = setpriority_process(None, usual);
    };
    (Builder::new_multi_thread().enable_all())
        .on_thread_start(restore)
        .build()
}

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
        lower_priority();
        let _ = sender.send(work());
    };
    // One of Tokio's blocking threads joins the new thread, so that a shutdown waits for the work.
    tokio::task::spawn_blocking(|| thread::Builder::new().spawn(lowered).map(|it| it.join()));
    outcome
        .await
        .map_err(|_| host_error!("background work was lost"))?
}

/// Polls `task` on threads of low priority. Its timers, its sockets and the tasks that it spawns
/// still belong to the caller's runtime.
pub async fn behind_other_tasks<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    static LOWERED: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        (Builder::new_multi_thread().thread_name("lowered"))
            .on_thread_start(lower_priority)
            .build()
    });
    let lowered = LOWERED.as_ref().map_err(|error| host_error!("{error}"))?;
    let (caller, mut task) = (Handle::current(), Box::pin(task));
    let task = poll_fn(move |context| {
        let _entered = caller.enter();
        task.as_mut().poll(context)
    });
    Ok(AbortOnDropHandle::new(lowered.spawn(task)).await?)
}

fn lower_priority() {
    let _ = nice(NICENESS);
}

/// Runs `task` on a thread of its own, which a busy host and busy tasks delay as little as it may.
pub fn run_promptly(name: &str, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || {
            let _only_root_may = nice(-2 * NICENESS);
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
