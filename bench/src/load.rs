//! Clients that load a daemon, each with a connection of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Client;
use crate::stats::millis;
use crate::threads::repeat_for_each;

/// A sleep overshoots by about this, so the last of a wait is spun.
const SPIN: Duration = Duration::from_micros(150);
/// For each thread to start before its first request is due.
const LEAD: Duration = Duration::from_millis(2);

/// Sends a request at each of `arrivals`, whatever became of the earlier ones.
///
/// The results are in that order. Each latency, in milliseconds, counts from when the request was
/// due. So it includes any wait for a client, and a slow daemon cannot hide by slowing them down.
pub(crate) fn open_loop<T: Send>(
    clients: &[Client],
    arrivals: &[Duration],
    call: impl Fn(&Client) -> Result<T> + Sync,
) -> Result<Vec<(f64, T)>> {
    let zero = Instant::now() + LEAD * u32::try_from(clients.len())?;
    let next = AtomicUsize::new(0);
    let mut done = repeat_for_each(clients, |client| {
        let due = zero + *arrivals.get(next.fetch_add(1, Relaxed))?;
        std::thread::sleep(due.saturating_duration_since(Instant::now() + SPIN));
        while Instant::now() < due {
            std::hint::spin_loop();
        }
        Some(call(client).map(|outcome| (due, (millis(due.elapsed()), outcome))))
    })?;
    done.sort_by_key(|it| it.0);
    Ok(done.into_iter().map(|it| it.1).collect())
}

/// The requests a second that `clients` get done when each sends its next at once.
pub(crate) fn saturate<T: Send>(
    clients: &[Client],
    period: Duration,
    call: impl Fn(&Client) -> Result<T> + Sync,
) -> Result<f64> {
    let began = Instant::now();
    let done = repeat_for_each(clients, |client| {
        (began.elapsed() < period).then(|| call(client).map(drop))
    })?;
    Ok(done.len() as f64 / began.elapsed().as_secs_f64())
}

/// Random arrivals, which are the same in every run.
pub(crate) fn poisson(each_second: f64) -> impl Iterator<Item = Duration> {
    let (mut rng, mut seconds) = (fastrand::Rng::with_seed(1), 0.0);
    std::iter::from_fn(move || {
        seconds -= (1.0 - rng.f64()).ln() / each_second;
        Duration::try_from_secs_f64(seconds).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_includes_the_wait_behind_a_slow_request() {
        let slow = |_: &Client| {
            std::thread::sleep(Duration::from_millis(5));
            Ok(())
        };
        let latencies = open_loop(&[Client::new("")], &[Duration::ZERO; 3], slow).unwrap();
        assert!(
            latencies.len() == 3 && latencies[2].0 >= 15.0,
            "{latencies:?}"
        );
    }

    #[test]
    fn arrivals_come_at_their_rate() {
        let arrivals = Vec::from_iter(poisson(100.0).take(10_000));
        assert!(arrivals.is_sorted() && (97..103).contains(&arrivals[9_999].as_secs()));
    }
}
