//! `Retry` and `Catch`.

use std::time::Duration;

use serde_json::json;

use super::runner::{Activity, Runner};
use super::step::{Run, StepError, Stepped};
use crate::failure::{ALL, Failure, Fault, HEARTBEAT_TIMEOUT, RUNTIME, TASK_FAILED, TIMEOUT};
use crate::history::Kind;
use crate::kinds::StateType;
use crate::model::Retrier;
use crate::random::Random;
use crate::value::Str;

impl Run<'_> {
    /// Retries or catches. Otherwise the runner ends with the failure.
    pub fn recover(&mut self, runner: &mut Runner, error: StepError) -> Result<Stepped, Failure> {
        let state = self.state(runner);
        let is_heartbeat = matches!(error, StepError::MissedHeartbeat(_));
        let failure = match error {
            StepError::Fault(fault) => self.raise(runner, &fault),
            StepError::Failure(failure) | StepError::MissedHeartbeat(failure) => failure,
        };
        let applies = |errors: &[Str]| {
            errors
                .iter()
                .any(|error| matches(error, &failure, is_heartbeat))
        };

        // Only the first matching retrier applies, even when it has no attempts left.
        if let Some(index) = state.retriers.iter().position(|it| applies(&it.errors)) {
            let retrier = &state.retriers[index];
            runner.visit.retries.resize(state.retriers.len(), 0);
            let used = runner.visit.retries[index];
            if (used as u64) < retrier.max_attempts {
                runner.visit.retries[index] += 1;
                let delay = self.delay(retrier, used);
                self.inspect_failure(
                    runner,
                    &failure,
                    || json!({"retryIndex": index, "retryBackoffIntervalSeconds": delay.as_secs()}),
                );
                self.forget_children(runner);
                return Ok(self.sleep(runner, Some(delay), Activity::BackingOff));
            }
        }
        if matches!(state.of_type, StateType::Parallel | StateType::Map) {
            self.record(runner, |_| Kind::FanFailed {
                of_type: state.of_type,
                error: failure.error.clone(),
            });
        }
        let mut catchers = state.catchers.iter().enumerate();
        let Some((index, catcher)) = catchers.find(|(_, catcher)| applies(&catcher.errors)) else {
            return Err(failure);
        };
        self.inspect_failure(runner, &failure, || json!({"catchIndex": index}));
        let output = failure.to_output().map_err(Fault::from);
        let caught = output.and_then(|output| self.leave(runner, &catcher.exit, output));
        caught.map_err(|fault| self.raise(runner, &fault))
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

    fn raise(&mut self, runner: &mut Runner, fault: &Fault) -> Failure {
        let failure = self.locate(runner, fault);
        let name = &self.state(runner).name;
        self.record(runner, |_| Kind::Faulted {
            name: name.clone(),
            field: fault.field.clone(),
            failure: failure.clone(),
        });
        failure
    }

    /// Converts a fault to a failure whose cause names the runner's current state.
    pub fn locate(&self, runner: &Runner, fault: &Fault) -> Failure {
        let (name, event) = (&self.state(runner).name, runner.visit.entered_event);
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
        // `States.Runtime` cannot be retried or caught, even by its own name.
        _ if failure.is(RUNTIME) => false,
        ALL => true,
        TASK_FAILED => !failure.is(TIMEOUT),
        HEARTBEAT_TIMEOUT if is_heartbeat => true,
        _ => failure.is(name),
    }
}
