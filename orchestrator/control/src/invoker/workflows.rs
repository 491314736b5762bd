//! Runs executions, and the tasks that leave a workflow's VM.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use fcfaas_engine::request::Request;
use fcfaas_engine::workflow::{self, Execution, Ran, Run, Task, TaskRunner};
use fcfaas_model::catalog::new_id;
use fcfaas_model::checks::{check_depth, check_json};
use fcfaas_model::start::Start;
use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_protocol::workflow::{CallKind, CallOutcome};
use tokio_util::sync::CancellationToken;

use super::Invoker;
use crate::events::MAX_EVENT_BYTES;
use crate::quotas::{Concurrency, Demand};
use crate::registry::WorkflowEntry;

impl Invoker {
    /// Fails only if the execution could not run, or its instance was lost.
    pub(crate) async fn execute(
        &self,
        entry: &WorkflowEntry,
        mut run: Run,
        tasks: Arc<dyn TaskRunner>,
    ) -> Result<Ran> {
        check_depth(run.depth)?;
        let demand = Demand {
            memory_mib: entry.workflow.settings.memory_mb,
            reserved: None,
            is_event: run.is_background,
        };
        let tenant = &entry.record.name.tenant;
        self.quotas.check_memory(tenant, demand.memory_mib)?;
        let permit = self
            .quotas
            .admit(&entry.record.name, &Concurrency::default(), demand)
            .await;
        let permit = permit.inspect_err(|_| entry.pool.tally_throttled(&run.name))?;
        let mut renewed = None;
        if !entry.is_transient {
            let renewal = self.lifecycle.renew_if_stale(&entry.pool, &run.name, None);
            if run.stop.run_until_cancelled(renewal).await.transpose()? == Some(true) {
                renewed = self.registry.workflow(&entry.record.name).ok();
            }
        }
        let entry = renewed.as_deref().unwrap_or(entry);
        let mut request = Request {
            depth: run.depth,
            is_event: run.is_background,
            permit: Some(Box::new(permit)),
            queue_place: run.queue_place.take(),
            gate: run.gate.take(),
            ..Request::new(run.name.clone(), run.input.clone())
        };
        let execution = Arc::new(Execution::new(tasks, entry.workflow.clone(), run));
        request.execution = Some(execution.clone());
        let mut answer = pin!(entry.pool.invoke(request));
        let mut answer = match execution.stop.run_until_cancelled(&mut answer).await {
            Some(answer) => Some(answer?),
            None if execution.history.began().is_some() => Some(answer.await?),
            None => None,
        };
        if let (Some(answer), Some(_)) = (&mut answer, &renewed) {
            answer.origin.start = Start::Boot;
        }
        Ok(execution.outcome(answer))
    }

    /// Runs a task that calls a function.
    pub(crate) async fn run_task(&self, task: Task) -> (CallOutcome, Bytes) {
        let kind = task.call.kind;
        let outcome = self.call_function(task).await;
        outcome.unwrap_or_else(|error| (task_error(&error, kind), Bytes::new()))
    }

    async fn call_function(&self, task: Task) -> Result<(CallOutcome, Bytes)> {
        let (call, abandoned) = (task.call, CancellationToken::new());
        let _unless_awaited = abandoned.clone().drop_guard();
        let request = Request {
            client_context: call.client_context,
            task: Some(abandoned),
            is_spill: call.kind == CallKind::Spill,
            trace_id: task.trace_id,
            ..Request::new(new_id(), task.event).nested(&task.nesting)
        };
        let target = workflow::locate(&call.function, &task.machine.name.tenant)?;
        let record = &self.registry.function(&target.name)?.record;
        let mut version = record.resolve(target.qualifier.as_deref())?;
        let _held = self.budget.reserve(request.event.len() as u64).await?;
        let (request_id, mut duration, mut payload) =
            (request.id.clone(), Default::default(), vec![]);
        match call.kind {
            CallKind::RequestResponse | CallKind::Spill => {
                let answer = self.invoke(&target, request).await?;
                if answer.failed {
                    return Ok((CallOutcome::Raised, answer.payload.into()));
                }
                (version, duration, payload) =
                    (answer.origin.version, answer.duration, answer.payload);
            }
            CallKind::Event if request.event.len() > MAX_EVENT_BYTES => {
                let limit =
                    format!("an asynchronous event can have at most {MAX_EVENT_BYTES} bytes");
                return Err(Error::new(ErrorKind::TooLarge, limit));
            }
            CallKind::Event => {
                check_json("the event", &request.event)?;
                // Spawned, as `accept` must not be cancelled and the guest may abandon the call.
                let events = self.events.clone();
                tokio::spawn(async move { events.accept(target, request).await }).await??;
            }
            CallKind::DryRun | CallKind::Service => {}
        }
        let version = version.to_string();
        let returned = CallOutcome::Returned {
            request_id,
            version,
            duration,
        };
        Ok((returned, payload.into()))
    }
}

/// Converts the error of a task that could not run into the outcome that its workflow sees.
fn task_error(error: &Error, kind: CallKind) -> CallOutcome {
    match (&error.kind, kind) {
        // The task waits for room in the workflow's own VM instead.
        (ErrorKind::Throttled(_), CallKind::Spill) => CallOutcome::Declined,
        (cause, _) => CallOutcome::Refused {
            exception: cause.exception().to_owned(),
            message: error.to_string(),
        },
    }
}
