//! Single requests, drawn from the trace's counts and percentiles.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::trace::{Function, PERCENTILES};

const MOST_REQUESTS: u64 = 20_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Request {
    pub at: Duration,
    pub function: usize,
    /// The time that its handler takes.
    pub duration: Duration,
}

/// Generates the requests, in order of arrival. A timer's requests are evenly spaced within their
/// minute, and all others arrive at random times.
pub(super) fn draw(functions: &[Function], seed: u64) -> Result<Vec<Request>> {
    let count: u64 = functions.iter().map(Function::request_count).sum();
    ensure!(
        count <= MOST_REQUESTS,
        "{count} requests are more than {MOST_REQUESTS}; lower --functions or --minutes"
    );
    let mut rng = Rng::with_seed(seed);
    let mut requests = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        let phase = rng.f64();
        for &(minute, count) in &function.requests {
            for number in 0..count {
                let within = match function.is_timer {
                    true => (f64::from(number) + phase) / f64::from(count),
                    false => rng.f64(),
                };
                let milliseconds = at_percentile(&function.durations, rng.f64() * 100.0);
                requests.push(Request {
                    at: Duration::from_secs_f64((f64::from(minute) + within) * 60.0),
                    function: index,
                    duration: Duration::from_secs_f64(milliseconds / 1e3),
                });
            }
        }
    }
    requests.sort_by_key(|request| request.at);
    Ok(requests)
}

/// Interpolates a duration between two known percentiles, logarithmically as durations are skewed.
fn at_percentile(durations: &[f64; 7], percentile: f64) -> f64 {
    let known = PERCENTILES.map(f64::from);
    let above = known
        .partition_point(|&it| it <= percentile)
        .min(known.len() - 1);
    let part = (percentile - known[above - 1]) / (known[above] - known[above - 1]);
    let (low, high) = (durations[above - 1].ln_1p(), durations[above].ln_1p());
    (low + (high - low) * part).exp_m1()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_keep_to_their_minutes_and_percentiles() {
        let function = |is_timer, requests| Function {
            is_timer,
            requests,
            durations: [0.0, 1.0, 10.0, 100.0, 200.0, 900.0, 1000.0],
            memory_mib: 1.0,
        };
        let functions = [
            function(true, vec![(0, 2), (1, 2)]),
            function(false, vec![(2, 4000)]),
        ];
        let requests = draw(&functions, 1).unwrap();
        assert_eq!(requests, draw(&functions, 1).unwrap());

        let (timed, random) = requests.split_at(4);
        let gaps = timed
            .windows(2)
            .map(|it| (it[1].at - it[0].at).as_secs_f64().round());
        assert_eq!(gaps.collect::<Vec<_>>(), [30.0; 3]);
        assert!(
            random
                .iter()
                .all(|it| (120..180).contains(&it.at.as_secs()))
        );
        let short = random.iter().filter(|it| it.duration.as_millis() < 100);
        assert!((1900..2100).contains(&short.count()));
        assert!(draw(&[function(false, vec![(0, u32::MAX)])], 1).is_err());
    }
}
