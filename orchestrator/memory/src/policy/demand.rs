//! Summarises a function's recent requests in exponentially decaying counts.
//!
//! A request takes the most recently used instance. Number the instances from 1, busy ones first:
//! this is their *rank*. The instance of rank n serves the requests whose arrival makes n requests
//! in flight.

use std::time::Duration;

/// Ranks are counted in bands: 1, 2, 3–4, 5–8 and so on.
const BANDS: usize = 12;
/// Time constants in seconds: after this long, a count has decayed to 1/e.
const ARRIVALS_DECAY: f64 = 3600.0;
const NEEDS_DECAY: f64 = 300.0;
const PEAK_DECAY: f64 = 60.0;
/// About the seconds needed to refill a pool. Needs that come closer together each take a VM.
const BURST_DECAY: f64 = 0.5;
/// The shortest history whose request rate is trusted to predict the next minutes.
const TRUSTED_HISTORY: Duration = Duration::from_secs(300);

/// How often a function is called, how many calls overlap, and how often one needs a new instance.
#[derive(Debug, Clone, Default)]
pub struct Demand {
    first_arrival: Option<Duration>,
    last_arrival: Duration,
    /// Decayed request counts by band of rank, as of the last arrival.
    arrivals: [f64; BANDS],
    /// The length of the period that `arrivals` covers, decayed in the same way.
    seconds: f64,
    last_need: Option<Duration>,
    /// Decayed counts of needs for a new instance, as of the last need: over minutes, over about
    /// half a second, and the recent peak of that short count.
    recent_needs: f64,
    burst: f64,
    peak_burst: f64,
}

impl Demand {
    /// Counts a request. `in_flight` includes it.
    pub fn arrive(&mut self, now: Duration, in_flight: usize) {
        if self.first_arrival.is_none() {
            (self.first_arrival, self.last_arrival) = (Some(now), now);
        }
        let kept = decay(now.saturating_sub(self.last_arrival), ARRIVALS_DECAY);
        self.last_arrival = self.last_arrival.max(now);
        self.seconds = self.seconds * kept + ARRIVALS_DECAY * (1.0 - kept);
        self.arrivals.iter_mut().for_each(|count| *count *= kept);
        self.arrivals[band(in_flight)] += 1.0;
    }

    /// Counts a request that needs a new instance, or an ended instance that will need replacing.
    pub fn need_instance(&mut self, now: Duration) {
        let elapsed = self.since_need(now).unwrap_or_default();
        self.last_need = self.last_need.max(Some(now));
        self.recent_needs = self.recent_needs * decay(elapsed, NEEDS_DECAY) + 1.0;
        self.burst = self.burst * decay(elapsed, BURST_DECAY) + 1.0;
        self.peak_burst = self.burst.max(self.peak_burst * decay(elapsed, PEAK_DECAY));
    }

    /// The mean seconds between the requests that reach `rank`. Infinite if none has.
    fn gap(&self, rank: usize) -> f64 {
        let band = band(rank);
        let ranks_in_band = f64::from(1u32 << band.saturating_sub(1));
        self.seconds.max(1.0) * ranks_in_band / self.arrivals[band]
    }

    /// The mean seconds between requests at `rank`, or `None` while the history is too short.
    pub(super) fn trusted_gap(&self, rank: usize) -> Option<f64> {
        let history = self.last_arrival.saturating_sub(self.first_arrival?);
        (history >= TRUSTED_HISTORY).then(|| self.gap(rank))
    }

    /// The expected requests per second at `rank`. The rate falls as `unused_for` grows, because a
    /// long silence is likely to continue.
    pub(super) fn rate(&self, rank: usize, unused_for: Duration) -> f64 {
        1.0 / (self.gap(rank).min(ARRIVALS_DECAY) + unused_for.as_secs_f64())
    }

    /// The share of requests that reach `rank` or beyond.
    pub(super) fn share_from(&self, rank: usize) -> f64 {
        if rank <= 1 {
            return 1.0;
        }
        let sum_from = |band: usize| self.arrivals[band..].iter().sum::<f64>();
        sum_from(band(rank)) / sum_from(0).max(1.0)
    }

    pub(super) fn since_need(&self, now: Duration) -> Option<Duration> {
        self.last_need.map(|last| now.saturating_sub(last))
    }

    /// Whether the last need for an instance had another shortly before it.
    pub(super) fn needs_repeatedly(&self) -> bool {
        self.recent_needs > 1.5
    }

    /// The most instances that were lately needed at once.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it saturates"
    )]
    pub(super) fn needed_at_once(&self) -> usize {
        self.peak_burst.round() as usize
    }
}

fn band(rank: usize) -> usize {
    let bits = usize::BITS - rank.saturating_sub(1).leading_zeros();
    (bits as usize).min(BANDS - 1)
}

fn decay(elapsed: Duration, seconds: f64) -> f64 {
    (-elapsed.as_secs_f64() / seconds).exp()
}
