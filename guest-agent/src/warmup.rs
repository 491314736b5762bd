//! How a warm-up event is sent, and how often.

use std::time::Duration;

use fcfaas_protocol::{Invocation, Warmup};

/// How many runs are compared at a time. A JIT improves in steps, with plateaus between them.
const WINDOW: usize = 5;
const MAX_RUNS: usize = 100;

/// A warm-up request, with a trace id as every real request has. Code that a JIT compiled for
/// requests without one would be thrown away in each request, and brought back by each rewind.
pub(crate) fn invocation(number: usize) -> Invocation {
    let trace_id = format!("Root=1-00000000-{number:024x};Parent={number:016x};Sampled=0");
    Invocation {
        request_id: format!("warmup-{number}"),
        trace_id: Some(trace_id),
        ..Invocation::default()
    }
}

/// Whether the warm-up is over, given the times of its runs so far.
pub(crate) fn is_done(count: Option<u32>, times: &[Duration]) -> bool {
    match count {
        Some(count) => times.len() >= count as usize,
        None => {
            times.len() >= MAX_RUNS
                || times.iter().sum::<Duration>() >= Warmup::ENOUGH
                || has_settled(times)
        }
    }
}

/// Whether the latest runs beat the best before them by less than 5%.
fn has_settled(times: &[Duration]) -> bool {
    let (earlier, latest) = times.split_at(times.len().saturating_sub(WINDOW));
    match (earlier.iter().min(), latest.iter().min()) {
        (Some(&before), Some(&now)) => earlier.len() >= WINDOW && now * 20 >= before * 19,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(count: Option<u32>, micros: impl Fn(u64) -> u64) -> usize {
        let mut times = Vec::new();
        while !is_done(count, &times) {
            times.push(Duration::from_micros(micros(times.len() as u64)));
        }
        times.len()
    }

    #[test]
    fn a_given_count_is_exact() {
        assert_eq!(runs(Some(0), |_| 1), 0);
        assert_eq!(runs(Some(300), |_| 1_000_000), 300);
    }

    #[test]
    fn it_repeats_while_the_handler_gets_faster() {
        assert_eq!(runs(None, |_| 100), 2 * WINDOW);
        assert_eq!(runs(None, |run| 400 - 10 * run.min(30)), 31 + WINDOW);
    }

    #[test]
    fn a_slow_handler_is_cut_short() {
        assert_eq!(runs(None, |_| 6_000_000), 2);
    }
}
