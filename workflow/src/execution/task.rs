//! The Task state.

use std::rc::Rc;
use std::time::Duration;

use super::runner::{Activity, Attempt, Calling, Runner};
use super::step::{Run, StepError, Stepped, Turn};
use crate::failure::{Failure, Fault, INTERRUPTED, TIMEOUT};
use crate::history::Kind;
use crate::model::{Action, Task};
use crate::service::ServiceCall;
use crate::task_kind::{Integration, TaskKind};
use crate::template::apply;
use crate::value::Value;
use crate::{Call, CallKind, Position, TaskOutcome, lambda, setting};

impl<'a> Run<'a> {
    /// Begins an attempt. `token` is set if the task ends by a callback.
    pub fn begin_task(
        &mut self,
        runner: &mut Runner,
        (input, arguments): (&Value, Value),
        token: Option<String>,
    ) -> Turn {
        let (task, scope) = (self.task(runner)?, self.scope(runner));
        let role = match task.role {
            Some(_) => Some(apply(&task.role, input.clone(), &scope)?),
            None => None,
        };
        let role = role.as_ref().map(Value::parsed).transpose()?;
        let attempt = Attempt {
            timeout: setting::optional(&task.timeout, input, &scope)?,
            heartbeat: setting::optional(&task.heartbeat, input, &scope)?,
            role: role.map(role_of).transpose()?,
            is_submitted: task.kind == TaskKind::Activity,
            early_news: None,
            token,
        };
        if let TaskKind::Integration(integration, _) = task.kind {
            refuse_unknown_parameters(integration, &arguments)?;
        }
        let calling = Calling::new(attempt, arguments);
        let call = self.call_of(task, &calling)?;
        self.open_callback(runner, &calling)?;
        self.record_start(runner, task, &calling);
        Ok(self.start_call(runner, calling.into(), call))
    }

    /// Goes on with a restored task. A call that was in flight is made again, as it was.
    pub fn resume_task(&mut self, runner: &mut Runner, mut calling: Box<Calling>) -> Turn {
        if let Some(news) = calling.attempt.early_news.take() {
            return self.take_news(runner, calling, news);
        }
        let mut call = None;
        if !calling.attempt.is_submitted {
            let task = self.task(runner)?;
            call = self.call_of(task, &calling)?;
            let cause = "The daemon stopped or lost the instance before it had the task's result.";
            self.record_repeat(runner, task, &calling, cause);
        }
        Ok(self.start_call(runner, calling, call))
    }

    pub fn task(&self, runner: &Runner) -> Result<&'a Task, Fault> {
        match &self.state(runner).action {
            Action::Task(task) => Ok(task),
            _ => Err(Fault::runtime("The state is no task")),
        }
    }

    fn call_of(&self, task: &Task, calling: &Calling) -> Result<Option<Call>, Fault> {
        let plain = |kind, function: &str, payload| Call {
            function: function.into(),
            client_context: None,
            position: Position::default(),
            kind,
            payload,
        };
        Ok(Some(match task.kind {
            TaskKind::Activity => return Ok(None),
            TaskKind::Function => {
                let payload = calling.arguments.to_payload()?;
                plain(CallKind::RequestResponse, &task.resource, payload)
            }
            TaskKind::Integration(it, _) if it.is_lambda() => lambda::call(&calling.arguments)?,
            TaskKind::Integration(integration, pattern) => {
                let call = ServiceCall {
                    parameters: calling.arguments.to_text()?,
                    role: calling.attempt.role.clone(),
                    token: calling.attempt.token.clone(),
                    integration,
                    pattern,
                };
                let payload = Rc::new(serde_json::to_vec(&call).unwrap_or_default());
                plain(CallKind::Service, integration.name(), payload)
            }
        }))
    }

    fn start_call(
        &mut self,
        runner: &mut Runner,
        mut calling: Box<Calling>,
        call: Option<Call>,
    ) -> Stepped {
        if let Some(mut call) = call {
            let state = self.state(runner);
            call.position = match runner.parent {
                Some(_) => Position::Nested,
                None if state.retriers.is_empty() && state.catchers.is_empty() => {
                    Position::TopLevel
                }
                None => Position::TopLevelWithRecovery,
            };
            let id = self.scheduler.begin_task(runner.id);
            calling.call = Some((id, call.kind));
            self.env.get_mut().start_task(id, call);
        }
        self.sleep(runner, calling.limit(), Activity::Calling(calling))
    }

    fn record_start(&mut self, runner: &mut Runner, task: &Task, calling: &Calling) {
        let resource = match task.kind {
            TaskKind::Function | TaskKind::Activity => &task.resource,
            _ => (self.globals.context.machine_arn.split(':').nth(3)).unwrap_or_default(),
        };
        let of_kind = task.kind;
        self.record(runner, |recorder| Kind::TaskScheduled {
            resource: resource.into(),
            input: recorder.data(&calling.arguments),
            timeout: calling.attempt.timeout,
            heartbeat: calling.attempt.heartbeat,
            of_kind,
        });
        if of_kind != TaskKind::Activity {
            let worker = None;
            self.record(runner, |_| Kind::TaskStarted { of_kind, worker });
        }
    }

    /// Records that a call was cut short, and is made again. That uses up no retry.
    pub fn record_repeat(&mut self, runner: &mut Runner, task: &Task, of: &Calling, cause: &str) {
        let (of_kind, failure) = (task.kind, Failure::new(Some(INTERRUPTED), Some(cause)));
        self.record(runner, |_| Kind::TaskFailed { of_kind, failure });
        self.record_start(runner, task, of);
    }

    pub fn finish_call(
        &mut self,
        runner: &mut Runner,
        mut calling: Box<Calling>,
        outcome: TaskOutcome,
    ) -> Turn {
        self.save(|saver| saver.step.has_result = true);
        let kind = calling.call.take().map(|(_, kind)| kind);
        let result = self.result(runner, kind, outcome);
        match calling.attempt.token {
            Some(_) => self.await_callback(runner, calling, result),
            None => self.finish_task(runner, result),
        }
    }

    pub fn finish_task(&mut self, runner: &mut Runner, result: Result<Value, Failure>) -> Turn {
        self.scheduler.set_alarm(runner, None);
        let of_kind = self.task(runner)?.kind;
        match result {
            Ok(result) => {
                self.record(runner, |recorder| Kind::TaskSucceeded {
                    output: recorder.data(&result),
                    of_kind,
                });
                Ok(self.leave(runner, &self.state(runner).exit, result)?)
            }
            Err(failure) => {
                self.record(runner, |_| Kind::TaskFailed {
                    failure: failure.clone(),
                    of_kind,
                });
                Err(StepError::Failure(failure))
            }
        }
    }

    fn result(
        &self,
        runner: &Runner,
        kind: Option<CallKind>,
        outcome: TaskOutcome,
    ) -> Result<Value, Failure> {
        let (state, kind) = (
            self.state(runner),
            kind.unwrap_or(CallKind::RequestResponse),
        );
        let (payload, request_id, version) = match outcome {
            TaskOutcome::Raised { error } if kind == CallKind::Service => {
                return Err(ServiceCall::failure(&error));
            }
            TaskOutcome::Raised { error } => return Err(lambda::raised(&error)),
            TaskOutcome::Refused { exception, message } => {
                return Err(lambda::refused(&exception, &message));
            }
            TaskOutcome::Returned {
                payload,
                request_id,
                version,
            } => (payload, request_id, version),
        };
        let of_payload = |payload| {
            let result = lambda::returned(payload, &state.name)?;
            match self.saver {
                Some(_) => result.savable(),
                None => Ok(result),
            }
        };
        let response = |payload| lambda::Response {
            request_id: &request_id,
            version: &version,
            time: self.scope(runner).now(),
            kind,
            payload,
        };
        let result = match self.task(runner).map(|task| task.kind) {
            Ok(TaskKind::Integration(Integration::Invoke, _)) => {
                response(payload).envelope(of_payload)
            }
            Ok(TaskKind::Integration(Integration::SdkInvoke, _)) => response(payload).sdk_result(),
            _ => of_payload(payload),
        };
        result.map_err(|error| self.locate(runner, &error.into()))
    }

    /// Times the call out. If the call spent part of its time queued, sets a new alarm instead.
    pub fn check_time(&mut self, runner: &mut Runner, calling: Box<Calling>) -> Turn {
        let env = self.env.get_mut();
        let age = calling.call.map_or(Duration::ZERO, |it| env.task_age(it.0));
        match calling.limit().map(|limit| limit.saturating_sub(age)) {
            Some(Duration::ZERO) => {
                let timeout = calling.attempt.timeout.map(Duration::from_secs);
                self.time_out(runner, &calling, calling.limit() != timeout)
            }
            left => Ok(self.sleep(runner, left, Activity::Calling(calling))),
        }
    }

    pub fn time_out(&mut self, runner: &mut Runner, calling: &Calling, is_heartbeat: bool) -> Turn {
        self.save(|saver| saver.step.has_result = true);
        self.cancel_call(calling);
        let of_kind = self.task(runner)?.kind;
        self.record(runner, |_| Kind::TaskTimedOut { of_kind });
        let failure = Failure::new(Some(TIMEOUT), None);
        Err(match is_heartbeat {
            true => StepError::MissedHeartbeat(failure),
            false => StepError::Failure(failure),
        })
    }

    pub fn cancel_call(&mut self, calling: &Calling) {
        if let Some((id, _)) = calling.call.filter(|it| self.scheduler.forget_task(it.0)) {
            self.env.get_mut().cancel_task(id);
        }
        self.close_callback(calling);
    }
}

/// The definition's check cannot see into arguments that are computed whole. A parameter that was
/// dropped, such as `TenantId` or a misspelt `Qualifier`, would change the call unnoticed.
fn refuse_unknown_parameters(integration: Integration, arguments: &Value) -> Result<(), Fault> {
    let Some(request) = arguments.parsed()?.as_object() else {
        return Ok(());
    };
    let mut names = request.members().iter().map(|(name, _)| &**name);
    match names.find(|name| !integration.parameters().any(|it| it == *name)) {
        Some(name) => Err(Fault::runtime(format!(
            "{} has no parameter {name:.80}",
            integration.name()
        ))),
        None => Ok(()),
    }
}

fn role_of(credentials: &Value) -> Result<String, Fault> {
    let role = credentials.get("RoleArn").map(Value::parsed).transpose()?;
    let role = role.and_then(Value::as_str).map(String::from);
    role.ok_or_else(|| Fault::runtime("Credentials.RoleArn must be a string"))
}
