//! Where the time of a request goes, for a client that asks.
//!
//! A start runs in one task from end to end. So the stopwatch belongs to the task, and each
//! step only says that it has ended.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

/// In the order in which they come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// For a slot, and for the instance in it to be ready.
    Queue,
    /// Room in the budget, the snapshot, the jail, and the VMM's `exec`.
    Prepare,
    /// Until the VMM takes commands.
    Vmm,
    Load,
    /// Patches and the working set, into the guest's memory.
    Pages,
    /// Until the guest has taken a connection.
    Resume,
    Boot,
    Init,
    /// Its network, credentials and log.
    Connect,
    /// The request's way through the guest, without the handler.
    Guest,
    Handler,
}

/// It shows as the value of a `Server-Timing` header.
#[derive(Debug, Default)]
pub struct Phases(BTreeMap<Phase, Duration>);

struct Stopwatch {
    last_ended: Instant,
    phases: Phases,
}

tokio::task_local! {
    static STOPWATCH: RefCell<Option<Stopwatch>>;
}

/// Lets `work` [`begin`] to time things.
pub fn with_stopwatch<F: Future>(work: F) -> impl Future<Output = F::Output> {
    STOPWATCH.scope(RefCell::new(None), work)
}

pub fn begin(last_ended: Instant) {
    let phases = Phases::default();
    let _ = STOPWATCH.try_with(|it| it.replace(Some(Stopwatch { last_ended, phases })));
}

/// Counts the time since the last phase ended, if this task is timing.
pub fn ended(phase: Phase) {
    let _ = STOPWATCH.try_with(|stopwatch| {
        if let Some(Stopwatch { last_ended, phases }) = &mut *stopwatch.borrow_mut() {
            let now = Instant::now();
            *phases.0.entry(phase).or_default() += now - std::mem::replace(last_ended, now);
        }
    });
}

/// `None` if this task was not timing.
pub fn finish() -> Option<Phases> {
    let stopwatch = STOPWATCH.try_with(RefCell::take).ok()??;
    Some(stopwatch.phases)
}

impl Phases {
    /// Takes the handler's time, as its guest tells it, out of the guest's.
    pub fn with_handler(mut self, claimed: Duration) -> Self {
        let guest = self.0.entry(Phase::Guest).or_default();
        let handler = claimed.min(*guest);
        *guest -= handler;
        self.0.insert(Phase::Handler, handler);
        self
    }
}

impl fmt::Display for Phases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = |(phase, took): (&Phase, &Duration)| {
            format!("{phase:?};dur={:.3}", took.as_secs_f64() * 1e3).to_lowercase()
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(metric)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_cannot_claim_more_than_its_guest_took() {
        let millis = Duration::from_millis;
        let shown = |claimed| {
            let phases = Phases([(Phase::Queue, millis(1)), (Phase::Guest, millis(5))].into());
            phases.with_handler(millis(claimed)).to_string()
        };
        let expected = "queue;dur=1.000, guest;dur=3.000, handler;dur=2.000";
        assert_eq!(shown(2), expected);
        assert!(shown(9).ends_with("guest;dur=0.000, handler;dur=5.000"));
    }
}
