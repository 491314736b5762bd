//! Spare VMMs, jailed in advance for whichever function starts next. No VMM is used twice.
//!
//! Without a spare, starting the jail and Firecracker is half of the host's time for a clone.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::vmm::Vmm;

/// A refill waits this multiple of a guest's load time, so that the guest can answer undisturbed.
const LOADS_TO_AN_ANSWER: u32 = 8;
/// Caps that wait, as a delayed load says little about when its guest will answer.
const MAX_QUIET_TIME: Duration = Duration::from_secs(3);
/// Further loads put a refill off, but only to this multiple of its first wait.
const MAX_POSTPONEMENT: u32 = 3;
/// After a burst of starts, as many spares are kept as it needed, up to this multiple of the usual.
const MAX_GROWTH: usize = 8;
const BURST_MEMORY: Duration = Duration::from_secs(600);

pub struct Spares(Mutex<State>);

struct State {
    ready: Vec<Vmm>,
    demand: Demand,
    /// When the latest guest should have answered. `None` unless a refill is waiting or running.
    quiet_at: Option<Instant>,
}

/// How many spares to keep.
struct Demand {
    usual: usize,
    /// The starts since the last refill began.
    starts: usize,
    /// The size of the largest recent burst, and when to forget it.
    burst: (usize, Instant),
}

impl Spares {
    pub fn new(usual: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            ready: Vec::new(),
            demand: Demand::new(usual, Instant::now()),
            quiet_at: None,
        })))
    }

    pub fn take(&self) -> Option<Vmm> {
        self.0.lock().demand.starts += 1;
        std::iter::from_fn(|| self.0.lock().ready.pop()).find(|vmm| !vmm.child.has_exited())
    }

    /// Starts the missing spares in the background, one at a time. `load` is the last load's time.
    pub fn refill<F>(self: &Arc<Self>, load: Duration, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<Vmm>> + Send,
    {
        let (now, wait) = (
            Instant::now(),
            (LOADS_TO_AN_ANSWER * load).min(MAX_QUIET_TIME),
        );
        let mut state = self.0.lock();
        if state.demand.usual == 0 || state.quiet_at.replace(now + wait).is_some() {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let quiet_at = || {
                this.0
                    .lock()
                    .quiet_at
                    .min(Some(now + MAX_POSTPONEMENT * wait))
            };
            while let Some(later) = quiet_at().filter(|it| *it > Instant::now()) {
                sleep_until(later).await;
            }
            let has_grown = this.0.lock().demand.end_burst(Instant::now());
            while this.goes_on() {
                match start().await {
                    Ok(vmm) => this.0.lock().ready.push(vmm),
                    // A request that finds no spare starts its own VMM, and so sees the error too.
                    Err(error) => {
                        tracing::warn!("cannot start a spare VMM: {error}");
                        this.0.lock().quiet_at = None;
                        break;
                    }
                }
            }
            if has_grown {
                this.shrink_later();
            }
        });
    }

    pub fn is_refilling(&self) -> bool {
        self.0.lock().quiet_at.is_some()
    }

    /// Whether another spare is wanted. If not, the refill is over.
    fn goes_on(&self) -> bool {
        let mut state = self.0.lock();
        let is_short = state.ready.len() < state.demand.wanted(Instant::now());
        if !is_short {
            (state.quiet_at, state.demand.starts) = (None, 0);
        }
        is_short
    }

    fn shrink_later(self: &Arc<Self>) {
        let this = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(BURST_MEMORY).await;
            if let Some(this) = this.upgrade() {
                let State { ready, demand, .. } = &mut *this.0.lock();
                ready.truncate(demand.wanted(Instant::now()));
            }
        });
    }
}

impl Demand {
    fn new(usual: usize, now: Instant) -> Self {
        Self {
            usual,
            starts: 0,
            burst: (0, now),
        }
    }

    /// Takes the latest starts as a burst. Returns whether it is the one to keep spares for.
    fn end_burst(&mut self, now: Instant) -> bool {
        let size = std::mem::take(&mut self.starts).min(MAX_GROWTH * self.usual);
        let is_largest = size > self.usual && size >= self.wanted(now);
        if is_largest {
            self.burst = (size, now + BURST_MEMORY);
        }
        is_largest
    }

    fn wanted(&self, now: Instant) -> usize {
        let (size, until) = self.burst;
        if now < until { size } else { self.usual }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_raises_the_number_of_spares_within_a_limit_and_for_a_while() {
        let began = Instant::now();
        let mut demand = Demand::new(2, began);
        let bursts = [(0, 1), (1, 10), (2, 4), (12, 1), (13, 100), (24, 3)];
        let wanted = bursts.map(|(minute, starts)| {
            let now = began + Duration::from_secs(60 * minute);
            demand.starts = starts;
            demand.end_burst(now);
            demand.wanted(now)
        });
        assert_eq!(wanted, [2, 10, 10, 2, 16, 3]);
    }
}
