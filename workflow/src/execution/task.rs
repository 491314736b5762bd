//! The Task state.

use std::time::Duration;

use super::step::{Run, Setback, Then};
use super::strand::{Activity, Strand};
use crate::failure::{Failure, Fault, TIMEOUT};
use crate::history::Kind;
use crate::kinds::Integration;
use crate::model::{Resource, Task};
use crate::value::Value;
use crate::{Call, CallKind, TaskId, TaskOutcome, lambda, setting};

/// A call that has been started.
pub struct Calling {
    pub id: TaskId,
    kind: CallKind,
    integration: Option<Integration>,
    /// A function sends no heartbeats, so their interval is one more time-out.
    awaits_heartbeat: bool,
    limit: Option<Duration>,
}

impl Run<'_> {
    pub fn call(
        &mut self,
        strand: &mut Strand,
        task: &Task,
        input: &Value,
        arguments: Value,
    ) -> Result<Then, Fault> {
        let timeout = setting::optional(&task.timeout, input, &self.scope(strand))?;
        let heartbeat = setting::optional(&task.heartbeat, input, &self.scope(strand))?;
        let (call, integration, resource) = match &task.resource {
            Resource::Function(function) => {
                let payload = arguments.to_payload()?;
                let call = Call {
                    function: function.clone(),
                    kind: CallKind::RequestResponse,
                    client_context: None,
                    payload,
                };
                (call, None, function.as_str())
            }
            Resource::Invoke(integration) => {
                let region = self
                    .globals
                    .context
                    .machine_arn
                    .split(':')
                    .nth(3)
                    .unwrap_or_default();
                (lambda::call(&arguments)?, Some(*integration), region)
            }
        };
        self.record(strand, |recorder| Kind::TaskScheduled {
            integration,
            resource: resource.into(),
            input: recorder.data(&arguments),
            timeout,
            heartbeat,
        });
        self.record(strand, |_| Kind::TaskStarted { integration });

        let limit = timeout.into_iter().chain(heartbeat).min();
        let id = self.agenda.begin_task(strand.id);
        let calling = Calling {
            id,
            kind: call.kind,
            integration,
            awaits_heartbeat: limit != timeout,
            limit: limit.map(Duration::from_secs),
        };
        self.env.get_mut().start_task(id, call);
        Ok(self.sleep(strand, calling.limit, Activity::Calling(calling)))
    }

    pub fn finish_call(
        &mut self,
        strand: &mut Strand,
        calling: &Calling,
        outcome: TaskOutcome,
    ) -> Result<Then, Setback> {
        self.agenda.set_alarm(strand, None);
        let integration = calling.integration;
        match self.result(strand, calling, outcome) {
            Ok(result) => {
                self.record(strand, |recorder| Kind::TaskSucceeded {
                    integration,
                    output: recorder.data(&result),
                });
                Ok(self.leave(strand, &self.state(strand).exit, result)?)
            }
            Err(failure) => {
                self.record(strand, |_| Kind::TaskFailed {
                    integration,
                    failure: failure.clone(),
                });
                Err(Setback::Failure(failure))
            }
        }
    }

    fn result(
        &self,
        strand: &Strand,
        calling: &Calling,
        outcome: TaskOutcome,
    ) -> Result<Value, Failure> {
        let result = match (outcome, calling.integration) {
            (TaskOutcome::Raised { error }, _) => return Err(lambda::raised(&error)),
            (TaskOutcome::Refused { exception, message }, _) => {
                return Err(lambda::refused(&exception, &message));
            }
            (TaskOutcome::Returned { payload, .. }, None) => {
                lambda::returned(payload, &self.state(strand).name)
            }
            (
                TaskOutcome::Returned {
                    payload,
                    request_id,
                    version,
                },
                Some(integration),
            ) => {
                let time = self.scope(strand).now();
                lambda::Response {
                    state: &self.state(strand).name,
                    kind: calling.kind,
                    payload,
                    request_id: &request_id,
                    version: &version,
                    time,
                }
                .envelope(integration)
            }
        };
        result.map_err(|error| self.locate(strand, &error.into()))
    }

    /// Times the call out, unless it has spent part of that time waiting for its turn.
    pub fn check_time(&mut self, strand: &mut Strand, calling: Calling) -> Result<Then, Setback> {
        let age = self.env.get_mut().task_age(calling.id);
        match calling.limit.map(|limit| limit.saturating_sub(age)) {
            Some(Duration::ZERO) => Err(self.time_out(strand, &calling)),
            left => Ok(self.sleep(strand, left, Activity::Calling(calling))),
        }
    }

    fn time_out(&mut self, strand: &mut Strand, calling: &Calling) -> Setback {
        self.cancel_call(calling);
        self.record(strand, |_| Kind::TaskTimedOut {
            integration: calling.integration,
        });
        let failure = Failure::new(Some(TIMEOUT), None);
        if calling.awaits_heartbeat {
            Setback::MissedHeartbeat(failure)
        } else {
            Setback::Failure(failure)
        }
    }

    pub fn cancel_call(&mut self, calling: &Calling) {
        if self.agenda.forget_task(calling.id) {
            self.env.get_mut().cancel_task(calling.id);
        }
    }
}
