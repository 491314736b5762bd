//! Times the phases of a request, for a client that asks for timings.
//!
//! A start runs entirely in one task, so the stopwatch is task-local, and each step only reports
//! that it has ended.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

/// The phases of a request, in their usual order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Waiting for a slot, and for the slot's instance to be ready.
    Queue,
    /// Reserving memory, getting the snapshot, making the jail and executing the VMM.
    Prepare,
    /// Waiting until the VMM accepts commands.
    Vmm,
    Load,
    /// Writing patches and the working set into the guest's memory.
    Pages,
    /// Resuming the guest, until its agent has accepted a connection.
    Resume,
    Boot,
    Init,
    /// Attaching the instance's network, credentials and log.
    Connect,
    /// The request's time in the guest, excluding the handler.
    Guest,
    Handler,
}

/// Displays as the value of a `Server-Timing` header.
#[derive(Debug, Default)]
pub struct Phases(BTreeMap<Phase, Duration>);

struct Stopwatch {
    last_ended: Instant,
    phases: Phases,
}

tokio::task_local! {
    static STOPWATCH: RefCell<Option<Stopwatch>>;
}

/// Gives `work` a stopwatch, which runs once `work` calls [`begin`].
pub fn with_stopwatch<F: Future>(work: F) -> impl Future<Output = F::Output> {
    STOPWATCH.scope(RefCell::new(None), work)
}

pub fn begin(last_ended: Instant) {
    let phases = Phases::default();
    let _ = STOPWATCH.try_with(|it| it.replace(Some(Stopwatch { last_ended, phases })));
}

/// Adds the time since the last phase ended to `phase`, if this task's stopwatch is running.
pub fn ended(phase: Phase) {
    let _ = STOPWATCH.try_with(|stopwatch| {
        if let Some(Stopwatch { last_ended, phases }) = &mut *stopwatch.borrow_mut() {
            let now = Instant::now();
            *phases.0.entry(phase).or_default() += now - std::mem::replace(last_ended, now);
        }
    });
}

/// `None` if this task's stopwatch was not running.
pub fn finish() -> Option<Phases> {
    let stopwatch = STOPWATCH.try_with(RefCell::take).ok()??;
    Some(stopwatch.phases)
}

impl Phases {
    /// Moves the handler's time, as the guest reports it, from the `Guest` phase to `Handler`.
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
