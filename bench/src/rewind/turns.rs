//! Runs the compared variants in turns, so that a drift in the host's speed favours none of them.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::stats::micros;

/// Lets a forked child end, and the daemon fall idle, before the next turn.
const PAUSE: Duration = Duration::from_millis(5);

/// A shuffled order of the variants for each round. The orders are the same in every run.
pub(super) fn orders(rivals: usize) -> impl Iterator<Item = Vec<usize>> {
    let mut shuffler = fastrand::Rng::with_seed(2);
    std::iter::repeat_with(move || {
        let mut order = Vec::from_iter(0..rivals);
        shuffler.shuffle(&mut order);
        order
    })
}

/// Sends a request for each of `events`. Returns the answers, and the mean microseconds of one.
pub(super) fn take<E, A>(events: &[E], send: impl FnMut(&E) -> Result<A>) -> Result<(Vec<A>, f64)> {
    std::thread::sleep(PAUSE);
    let started = Instant::now();
    let answers = events.iter().map(send).collect::<Result<_>>()?;
    Ok((answers, micros(started.elapsed()) / events.len() as f64))
}
