//! Work on other threads, with its errors and panics passed on.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;

/// Returns the result of `work` for each of `items`, in order. After an error no more are begun.
pub(crate) fn map_on_threads<I: Sync, T: Send>(
    threads: usize,
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let step = || {
        let index = next.fetch_add(1, Relaxed);
        let outcome = work(items.get(index)?).inspect_err(|_| next.store(items.len(), Relaxed));
        Some(outcome.map(|it| (index, it)))
    };
    let mut done = repeat_for_each(&vec![(); threads], |()| step())?;
    done.sort_by_key(|it| it.0);
    Ok(done.into_iter().map(|it| it.1).collect())
}

/// Runs `work` on a new thread, for work that changes its thread's state or is tied to it.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Calls `step` repeatedly on one thread per worker, until it returns `None` or fails.
pub(crate) fn repeat_for_each<W: Sync, T: Send>(
    workers: &[W],
    step: impl Fn(&W) -> Option<Result<T>> + Sync,
) -> Result<Vec<T>> {
    let steps = |worker| std::iter::from_fn(|| step(worker)).collect::<Result<Vec<T>>>();
    thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter().map(|it| scope.spawn(move || steps(it))));
        let mut all = Vec::new();
        for thread in threads {
            all.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
        }
        Ok(all)
    })
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    #[test]
    fn results_keep_their_order_and_an_error_stops_the_rest() {
        let items = Vec::from_iter(0..1000);
        assert_eq!(map_on_threads(3, &items, |&it| Ok(it)).unwrap(), items);

        let begun = AtomicUsize::new(0);
        let failing = map_on_threads(1, &items, |&it| {
            begun.fetch_add(1, Relaxed);
            ensure!(it != 5, "five");
            Ok(())
        });
        assert_eq!(failing.unwrap_err().to_string(), "five");
        assert_eq!(begun.into_inner(), 6);
    }
}
