//! The Task state.

use std::time::Duration;

use super::runner::{Activity, Runner};
use super::step::{Run, StepError, Turn};
use crate::failure::{Failure, TIMEOUT};
use crate::history::Kind;
use crate::kinds::Integration;
use crate::model::{Resource, Task};
use crate::value::Value;
use crate::{Call, CallKind, TaskId, TaskOutcome, lambda, setting};

pub struct Calling {
    pub id: TaskId,
    kind: CallKind,
    integration: Option<Integration>,
    /// Whether `limit` is the heartbeat interval. Functions send no heartbeats, so it acts as a
    /// time-out.
    awaits_heartbeat: bool,
    limit: Option<Duration>,
}

impl Run<'_> {
    pub fn call(
        &mut self,
        runner: &mut Runner,
        task: &Task,
        input: &Value,
        arguments: Value,
    ) -> Turn {
        let timeout = setting::optional(&task.timeout, input, &self.scope(runner))?;
        let heartbeat = setting::optional(&task.heartbeat, input, &self.scope(runner))?;
        let (call, integration, resource) = match &task.resource {
            Resource::Function(function) => {
                let call = Call {
                    function: function.clone(),
                    kind: CallKind::RequestResponse,
                    client_context: None,
                    payload: arguments.to_payload()?,
                };
                (call, None, function.as_str())
            }
            Resource::Invoke(integration) => {
                let arn = &self.globals.context.machine_arn;
                let region = arn.split(':').nth(3).unwrap_or_default();
                (lambda::call(&arguments)?, Some(*integration), region)
            }
        };
        self.record(runner, |recorder| Kind::TaskScheduled {
            integration,
            resource: resource.into(),
            input: recorder.data(&arguments),
            timeout,
            heartbeat,
        });
        self.record(runner, |_| Kind::TaskStarted { integration });

        let limit = timeout.into_iter().chain(heartbeat).min();
        let id = self.scheduler.begin_task(runner.id);
        let calling = Calling {
            id,
            kind: call.kind,
            integration,
            awaits_heartbeat: limit != timeout,
            limit: limit.map(Duration::from_secs),
        };
        self.env.get_mut().start_task(id, call);
        Ok(self.sleep(runner, calling.limit, Activity::Calling(calling)))
    }

    pub fn finish_call(
        &mut self,
        runner: &mut Runner,
        calling: &Calling,
        outcome: TaskOutcome,
    ) -> Turn {
        self.scheduler.set_alarm(runner, None);
        let integration = calling.integration;
        match self.result(runner, calling, outcome) {
            Ok(result) => {
                self.record(runner, |recorder| Kind::TaskSucceeded {
                    integration,
                    output: recorder.data(&result),
                });
                Ok(self.leave(runner, &self.state(runner).exit, result)?)
            }
            Err(failure) => {
                self.record(runner, |_| Kind::TaskFailed {
                    integration,
                    failure: failure.clone(),
                });
                Err(StepError::Failure(failure))
            }
        }
    }

    fn result(
        &self,
        runner: &Runner,
        calling: &Calling,
        outcome: TaskOutcome,
    ) -> Result<Value, Failure> {
        let state = &self.state(runner).name;
        let result = match outcome {
            TaskOutcome::Raised { error } => return Err(lambda::raised(&error)),
            TaskOutcome::Refused { exception, message } => {
                return Err(lambda::refused(&exception, &message));
            }
            TaskOutcome::Returned {
                payload,
                request_id,
                version,
            } => match calling.integration {
                None => lambda::returned(payload, state),
                Some(integration) => lambda::Response {
                    state,
                    kind: calling.kind,
                    payload,
                    request_id: &request_id,
                    version: &version,
                    time: self.scope(runner).now(),
                }
                .envelope(integration),
            },
        };
        result.map_err(|error| self.locate(runner, &error.into()))
    }

    /// Times the call out. If the call spent part of its time queued, sets a new alarm instead.
    pub fn check_time(&mut self, runner: &mut Runner, calling: Calling) -> Turn {
        let age = self.env.get_mut().task_age(calling.id);
        match calling.limit.map(|limit| limit.saturating_sub(age)) {
            Some(Duration::ZERO) => Err(self.time_out(runner, &calling)),
            left => Ok(self.sleep(runner, left, Activity::Calling(calling))),
        }
    }

    fn time_out(&mut self, runner: &mut Runner, calling: &Calling) -> StepError {
        self.cancel_call(calling);
        let integration = calling.integration;
        self.record(runner, |_| Kind::TaskTimedOut { integration });
        let failure = Failure::new(Some(TIMEOUT), None);
        if calling.awaits_heartbeat {
            StepError::MissedHeartbeat(failure)
        } else {
            StepError::Failure(failure)
        }
    }

    pub fn cancel_call(&mut self, calling: &Calling) {
        if self.scheduler.forget_task(calling.id) {
            self.env.get_mut().cancel_task(calling.id);
        }
    }
}
