//! Executions that a task starts, and may wait for.
//!
//! A child is accepted by its parent's host, and a takeover moves all of a host's executions, so
//! the two are always on one host.

use std::sync::Arc;

use fcfaas_aws::Parameters;
use fcfaas_model::catalog::{Name, StatesArn, check_execution_name, check_trace_header, new_id};
use fcfaas_model::checks::check_json;
use fcfaas_model::error::Throttled;
use fcfaas_model::{Error, ErrorKind, Result};
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_store::Digest;
use fcfaas_workflow::durable::News;
use fcfaas_workflow::{Failure, MachineType, Pattern, ServiceCall};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::accepting::StartRequest;
use super::callbacks::Message;
use super::record::{ExecutionId, ExecutionRecord, Parent, Status};
use super::turn::Turn;
use super::{Executions, token};
use crate::registry::WorkflowEntry;

fn refusal(name: &str, cause: impl ToString) -> Failure {
    Failure::new(
        Some(&format!("StepFunctions.{name}Exception")),
        Some(&cause.to_string()),
    )
}

impl Executions {
    /// The `states:startExecution` integration.
    pub(super) async fn start_child(
        self: &Arc<Self>,
        tenant: &str,
        call: ServiceCall,
        trace_id: Option<String>,
    ) -> Result<Value, Failure> {
        let mut parameters = Parameters::parse(&call.parameters)?;
        let arn: String = parameters.get("StateMachineArn")?.unwrap_or_default();
        let named = StatesArn::parse(&arn).filter(|it| it.kind == "stateMachine");
        let named =
            named.ok_or_else(|| refusal("InvalidArn", format!("Invalid Arn: '{arn:.256}'")))?;
        let find = || {
            let entry = self.registry.workflow(&Name::new(named.name, tenant)).ok();
            let found = entry.and_then(|it| it.record.qualified(named.rest, fastrand::u32(..100)));
            let missing = format!("State Machine Does Not Exist: '{arn:.256}'");
            found.ok_or_else(|| refusal("StateMachineDoesNotExist", missing))
        };
        let (workflow, qualifiers) = self.cluster.find_anywhere(find).await?;

        parameters.stringify("Input");
        let input = parameters.get("Input")?.unwrap_or_else(|| "{}".to_owned());
        check_json("the input", input.as_bytes())
            .map_err(|why| refusal("InvalidExecutionInput", why))?;
        if input.len() > MAX_REQUEST_BYTES {
            return Err(refusal(
                "Validation",
                format!("the input can have at most {MAX_REQUEST_BYTES} bytes"),
            ));
        }
        let trace_id = parameters.get("TraceHeader")?.or(trace_id);
        check_trace_header(trace_id.as_deref().unwrap_or_default())
            .map_err(|why| refusal("Validation", why))?;
        let given: Option<String> = parameters.get("Name")?;
        // Named after the token, so that a start that is repeated after a crash finds its child.
        let of_token = call
            .token
            .as_ref()
            .map(|it| format!("{:.32}", Digest::of(it.as_bytes()).to_string()));
        let is_sync = matches!(call.pattern, Pattern::Sync | Pattern::SyncJson);
        let wants_json = call.pattern == Pattern::SyncJson;
        let order = StartRequest {
            may_repeat_name: given.is_some() && workflow.machine_type() == MachineType::Express,
            is_name_generated: given.is_none() && of_token.is_none(),
            name: given.or(of_token).unwrap_or_else(new_id),
            parent: call
                .token
                .filter(|_| is_sync)
                .map(|token| Parent { token, wants_json }),
            qualifiers,
            input,
            trace_id,
        };
        check_execution_name(&order.name).map_err(|why| refusal("InvalidName", why))?;

        let (this, machine) = (self.clone(), workflow.clone());
        let accepted = tokio::spawn(async move { this.accept(machine, order).await }).await;
        let accepted =
            accepted
                .map_err(Error::from)
                .flatten()
                .map_err(|error| match error.kind {
                    ErrorKind::NameInUse => refusal("ExecutionAlreadyExists", error),
                    ErrorKind::Throttled(Throttled::TooManyExecutions) => {
                        refusal("ExecutionLimitExceeded", error)
                    }
                    ErrorKind::NotFound => refusal("StateMachineDoesNotExist", error),
                    _ => refusal("AWSStepFunctions", error),
                })?;
        Ok(json!({
            "ExecutionArn": workflow.execution_arn(&accepted.id.0),
            "SdkHttpMetadata": {"HttpStatusCode": 200},
            "SdkResponseMetadata": {"RequestId": new_id()},
            "StartDate": accepted.accepted.as_millisecond(),
        }))
    }

    /// Tells the task that waits for an execution of its end. If that fails, the task's own check
    /// finds the end later.
    pub(super) fn tell_parent(self: &Arc<Self>, child: ExecutionRecord) {
        let Some(parent) = child.parent.clone() else {
            return;
        };
        let this = self.clone();
        tokio::spawn(async move {
            let (name, id) = token::address(&parent.token)?;
            let live = this.find(&(&this.registry.workflow(&name).ok()?.record).into(), &id)?;
            let message = Message::News(news_of(&child, parent.wants_json)?);
            this.tell_own(&live, parent.token, message).await.ok()
        });
    }

    /// Tries to stop a child that no task waits for any more.
    pub(super) fn abandon_child(self: &Arc<Self>, tenant: &str, arn: &str) {
        let (this, Some((entry, id))) = (self.clone(), self.child(tenant, arn)) else {
            return;
        };
        if !self.is_running(&entry.record, &id) {
            return;
        }
        let cause = "The task that started this execution no longer waits for it.";
        tokio::spawn(async move {
            this.stop(&entry.record, &id, Failure::new(None, Some(cause)))
                .await
        });
    }

    fn child(&self, tenant: &str, arn: &str) -> Option<(Arc<WorkflowEntry>, ExecutionId)> {
        let arn = StatesArn::parse(arn)?;
        let entry = self.registry.workflow(&Name::new(arn.name, tenant)).ok()?;
        Some((entry, ExecutionId(arn.rest?.to_owned())))
    }
}

impl Turn {
    /// Delivers the ends of children that could not report them, as after a crash.
    pub async fn check_children(&self) -> Result<()> {
        let waiting = {
            let mut editor = self.edit().await?;
            let callbacks = editor
                .standing()
                .await?
                .into_iter()
                .flat_map(|it| &it.callbacks);
            Vec::from_iter(
                callbacks.filter_map(|(token, it)| Some((token.clone(), it.child()?.to_owned()))),
            )
        };
        let executions = &self.executions;
        for (token, arn) in waiting {
            let child = match executions.child(&self.live.queue.owner.name.tenant, &arn) {
                Some((entry, id)) if executions.is_running(&entry.record, &id) => continue,
                Some((entry, id)) => executions.get(&entry.record, &id).await?,
                None => None,
            };
            let news = match child {
                Some(it) => news_of(&it, it.parent.as_ref().is_some_and(|it| it.wants_json)),
                None => Some(News::Failed(refusal(
                    "ExecutionDoesNotExist",
                    format!("Execution Does Not Exist: '{arn}'"),
                ))),
            };
            if let Some(news) = news {
                executions
                    .tell_own(&self.live, token, Message::News(news))
                    .await?;
            }
        }
        Ok(())
    }
}

/// DescribeExecution's response as a task gets it.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Described {
    #[serde(flatten)]
    facts: Value,
    input: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Box<RawValue>>,
}

/// `None` until the child has ended.
fn news_of(child: &ExecutionRecord, wants_json: bool) -> Option<News> {
    let end = child.end.as_ref()?;
    let data = |json: &String| match wants_json {
        true => RawValue::from_string(json.clone()).ok(),
        false => to_raw_value(json).ok(),
    };
    let mut facts = json!({
        "ExecutionArn": child.workflow.execution_arn(&child.id.0),
        "StateMachineArn": child.workflow.arn(),
        "Name": child.id.name(),
        "Status": end.status,
        "StartDate": child.accepted.as_millisecond(),
        "StopDate": end.time.as_millisecond(),
        "InputDetails": {"Included": true},
        "OutputDetails": end.output.as_ref().map(|_| json!({"Included": true})),
        "Error": end.error,
        "Cause": end.cause,
        "RedriveCount": child.redriven().map_or(0, |(count, _)| count),
    });
    facts.as_object_mut()?.retain(|_, value| !value.is_null());
    let described = serde_json::to_string(&Described {
        input: data(&child.input)?,
        output: end.output.as_ref().and_then(data),
        facts,
    });
    let described = described.ok()?;
    Some(match end.status {
        Status::Succeeded => News::Succeeded(described),
        _ => News::Failed(Failure::new(Some("States.TaskFailed"), Some(&described))),
    })
}
