//! `Retry` and `Catch`.

use std::time::Duration;

use super::step::{Run, Setback, Then};
use super::strand::{Activity, Strand};
use crate::failure::{ALL, Failure, Fault, HEARTBEAT_TIMEOUT, RUNTIME, TASK_FAILED, TIMEOUT};
use crate::history::Kind;
use crate::kinds::StateType;
use crate::model::Retrier;
use crate::random::Random;
use crate::value::Str;

impl Run<'_> {
    /// Retries or catches. Otherwise the strand ends with the failure.
    pub fn recover(&mut self, strand: &mut Strand, setback: Setback) -> Result<Then, Failure> {
        let state = self.state(strand);
        let is_heartbeat = matches!(setback, Setback::MissedHeartbeat(_));
        let failure = match setback {
            Setback::Fault(fault) => self.raise(strand, &fault),
            Setback::Failure(failure) | Setback::MissedHeartbeat(failure) => failure,
        };
        let applies = |errors: &[Str]| {
            errors
                .iter()
                .any(|error| matches(error, &failure, is_heartbeat))
        };

        // Only the first retrier that matches has a say, even once it is used up.
        if let Some((index, retrier)) = state
            .retriers
            .iter()
            .enumerate()
            .find(|(_, retrier)| applies(&retrier.errors))
        {
            strand.visit.retries.resize(state.retriers.len(), 0);
            let used = strand.visit.retries[index];
            if (used as u64) < retrier.max_attempts {
                strand.visit.retries[index] += 1;
                let delay = self.delay(retrier, used);
                return Ok(self.sleep(strand, Some(delay), Activity::BackingOff));
            }
        }
        if matches!(state.of_type, StateType::Parallel | StateType::Map) {
            self.record(strand, |_| Kind::FanFailed {
                of_type: state.of_type,
                error: failure.error.clone(),
            });
        }
        let Some(catcher) = state
            .catchers
            .iter()
            .find(|catcher| applies(&catcher.errors))
        else {
            return Err(failure);
        };
        let caught = failure
            .to_output()
            .map_err(Fault::from)
            .and_then(|output| self.leave(strand, &catcher.exit, output));
        caught.map_err(|fault| self.raise(strand, &fault))
    }

    fn delay(&self, retrier: &Retrier, used: usize) -> Duration {
        let growth = retrier.backoff_rate.powf(used as f64).min(f64::MAX);
        let mut seconds = retrier.interval_seconds as f64 * growth;
        if let Some(most) = retrier.max_delay_seconds {
            seconds = seconds.min(most as f64);
        }
        if retrier.has_jitter {
            seconds *= Random::new(&self.env).fraction();
        }
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    fn raise(&mut self, strand: &mut Strand, fault: &Fault) -> Failure {
        let failure = self.locate(strand, fault);
        let name = &self.state(strand).name;
        self.record(strand, |_| Kind::Faulted {
            name: name.clone(),
            field: fault.field.clone(),
            failure: failure.clone(),
        });
        failure
    }

    /// The failure for a fault in the strand's state.
    pub fn locate(&self, strand: &Strand, fault: &Fault) -> Failure {
        let (name, event) = (&self.state(strand).name, strand.visit.entered_event);
        let cause = format!(
            "An error occurred while executing the state '{name}' (entered at the event id #{event}). {}",
            fault.cause
        );
        Failure::new(Some(fault.error), Some(&cause))
    }
}

/// Whether a name in `ErrorEquals` covers a failure.
fn matches(name: &str, failure: &Failure, is_heartbeat: bool) -> bool {
    match name {
        // Not even by its own name.
        _ if failure.is(RUNTIME) => false,
        ALL => true,
        TASK_FAILED => !failure.is(TIMEOUT),
        HEARTBEAT_TIMEOUT if is_heartbeat => true,
        _ => failure.is(name),
    }
}
