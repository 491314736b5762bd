//! Clients that load a daemon, each with a connection of its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Client;
use crate::stats::millis;
use crate::threads::repeat_for_each;

/// A sleep overshoots by about this much, so the end of each wait is a busy loop.
const SPIN: Duration = Duration::from_micros(150);
/// The time allowed for each thread to start before the first request is due.
const LEAD: Duration = Duration::from_millis(2);

/// Sends a request at each of `arrivals`, whether or not the earlier ones have been answered.
///
/// Returns the results in order of arrival, each with its latency in milliseconds. Latency counts
/// from when the request was due, so it includes any wait for a free client. A slow daemon
/// therefore cannot hide its delays by slowing the clients down.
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

/// Measures the requests per second when each client sends its next request at once.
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

/// Poisson arrival times at the given rate, which are the same in every run.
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
