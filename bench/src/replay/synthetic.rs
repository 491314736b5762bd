//! A made-up trace, for a run that is given none.

use fastrand::Rng;

use super::trace::{Function, Trace};

const MINUTES: u32 = 240;
const MOST_FUNCTIONS: usize = 10_000;
/// A function's percentiles of duration, as multiples of its median.
const DURATIONS: [f64; 7] = [0.3, 0.4, 0.8, 1.0, 1.3, 4.0, 8.0];

/// A third of the functions are on timers. The others get from a request in two hours to two a
/// second.
pub(super) fn trace(functions: usize, most_minutes: usize, seed: u64) -> Trace {
    let functions = functions.min(MOST_FUNCTIONS);
    let rng = &mut Rng::with_seed(seed);
    let minutes = u32::try_from(most_minutes).map_or(MINUTES, |it| it.min(MINUTES));
    let called =
        std::iter::repeat_with(|| function(rng, minutes)).filter(|it| !it.requests.is_empty());
    Trace {
        functions: called.take(functions).collect(),
        incomplete: 0,
        minutes,
    }
}

fn function(rng: &mut Rng, minutes: u32) -> Function {
    // Draws log-uniformly from `least` to `most`. A `bias` above 1 favours the low end.
    let mut between =
        |least: f64, most: f64, bias| least * (most / least).powf(rng.f64().powi(bias));
    let rate = between(1.0 / 120.0, 120.0, 2);
    let median_ms = between(20.0, 3000.0, 1);
    let memory_mib = between(30.0, 300.0, 1);
    let period = (rng.u8(..3) == 0).then(|| [1, 5, 15, 60][rng.usize(..4)]);
    let phase = rng.u32(..60);
    let mut count = |minute: u32| match period {
        Some(period) => u32::from((phase + minute).is_multiple_of(period)),
        // Count the Poisson arrivals that fit into the minute.
        None => {
            let mut left = rate;
            let fits = |_: &u32| {
                left += (1.0 - rng.f64()).ln();
                left > 0.0
            };
            (1..).take_while(fits).last().unwrap_or(0)
        }
    };
    let requests = (0..minutes).map(|minute| (minute, count(minute)));
    Function {
        is_timer: period.is_some(),
        requests: requests.filter(|it| it.1 > 0).collect(),
        durations: DURATIONS.map(|it| it * median_ms),
        memory_mib,
    }
}
