//! Executions, and those of their tasks that leave the workflow's VM.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use fcfaas_protocol::workflow::{Call, CallKind, CallOutcome};
use tokio_util::sync::CancellationToken;

use super::{Service, WorkflowEntry};
use crate::catalog::new_id;
use crate::checks::check_json;
use crate::events::MAX_EVENT_BYTES;
use crate::instance::Request;
use crate::refusal::{Conflict, NotFound, Rejected, Throttled, TooDeep};
use crate::uplink::MAX_DEPTH;
use crate::workflow::{self, Execution, Ran, Run};
use fcfaas_memory::budget::NoRoom;

#[derive(Debug, thiserror::Error)]
#[error("an asynchronous event can have at most {MAX_EVENT_BYTES} bytes")]
struct EventTooLarge;

impl Service {
    /// The error is for an execution that could not run, or whose instance was lost.
    pub async fn execute(self: &Arc<Self>, entry: &WorkflowEntry, run: Run) -> Result<Ran> {
        ensure!(run.depth <= MAX_DEPTH, TooDeep);
        let renewed = self.renew_if_stale(entry).await;
        let entry = renewed.as_deref().unwrap_or(entry);
        let mut request = Request {
            id: run.name.clone(),
            event: run.input.clone(),
            depth: run.depth,
            ..Request::default()
        };
        let execution = Arc::new(Execution::new(self.clone(), entry.workflow.clone(), run));
        request.execution = Some(execution.clone());
        let mut answer = pin!(entry.pool.invoke(request));
        let answer = match execution.stop.run_until_cancelled(&mut answer).await {
            Some(answer) => Some(answer?),
            None if execution.history.began().is_some() => Some(answer.await?),
            None => None,
        };
        Ok(execution.outcome(answer))
    }

    /// Nothing in `call` or `event` is trusted. Dropping this stops the function.
    pub async fn run_task(
        self: &Arc<Self>,
        tenant: &str,
        call: Call,
        event: Bytes,
        trace_id: Option<String>,
        depth: u32,
    ) -> (CallOutcome, Bytes) {
        let task = CancellationToken::new();
        let _unless_awaited = task.clone().drop_guard();
        let request = Request {
            id: new_id(),
            client_context: call.client_context.clone(),
            task: Some(task),
            is_spill: call.kind == CallKind::Spill,
            event,
            trace_id,
            depth,
            ..Request::default()
        };
        let outcome = self.try_task(tenant, &call, request).await;
        outcome.unwrap_or_else(|error| (refusal(&error, call.kind), Bytes::new()))
    }

    async fn try_task(
        self: &Arc<Self>,
        tenant: &str,
        call: &Call,
        request: Request,
    ) -> Result<(CallOutcome, Bytes)> {
        let target = workflow::locate(&call.function, tenant)?;
        let record = &self.function(&target.name)?.record;
        let mut version = record.resolve(target.qualifier.as_deref())?;
        let _held = self
            .workshop
            .ledger
            .reserve(request.event.len() as u64)
            .await?;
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
            CallKind::Event => {
                ensure!(request.event.len() <= MAX_EVENT_BYTES, EventTooLarge);
                check_json("the event", &request.event).map_err(Rejected)?;
                // In a task of its own, since the guest may abandon this one.
                let this = self.clone();
                tokio::spawn(async move { this.accept_event(target, request).await }).await??;
            }
            CallKind::DryRun => {}
        }
        let version = version.to_string();
        Ok((
            CallOutcome::Returned {
                request_id,
                version,
                duration,
            },
            payload.into(),
        ))
    }
}

/// By the names that Lambda's API has for them.
fn refusal(error: &anyhow::Error, kind: CallKind) -> CallOutcome {
    let has_no_room = error.is::<Throttled>() || error.is::<NoRoom>();
    let exception = match error {
        _ if has_no_room && kind == CallKind::Spill => return CallOutcome::Declined,
        _ if has_no_room => "TooManyRequestsException",
        it if it.is::<NotFound>() => "ResourceNotFoundException",
        it if it.is::<Conflict>() => "ResourceConflictException",
        it if it.is::<Rejected>() => "InvalidParameterValueException",
        it if it.is::<TooDeep>() => "RecursiveInvocationException",
        it if it.is::<EventTooLarge>() => "RequestTooLargeException",
        _ => "ServiceException",
    };
    CallOutcome::Refused {
        exception: exception.to_owned(),
        message: format!("{error:#}"),
    }
}
