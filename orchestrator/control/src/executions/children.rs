//! Executions that a task starts, and may wait for.
//!
//! A child is accepted by its parent's host, and a takeover moves all of a host's executions, so
//! the two are always on one host.

use std::sync::Arc;

use fcfaas_aws::Parameters;
use fcfaas_model::catalog::{
    Name, StatesArn, WorkflowRecord, check_execution_name, check_trace_header, new_id,
};
use fcfaas_model::checks::check_json;
use fcfaas_model::error::{Retry, Throttled};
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
use super::queue::Live;
use super::record::{ExecutionId, ExecutionRecord, Parent, Status};
use super::standing::{Change, Entry};
use super::turn::{BackOff, Turn};
use super::{Executions, Summary, storage, token};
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

        let accepted =
            self.accept_child(&workflow, order)
                .await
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

    /// Like any step of an execution, this waits while the disk or the bucket fails.
    async fn accept_child(
        self: &Arc<Self>,
        workflow: &Arc<WorkflowRecord>,
        order: StartRequest,
    ) -> Result<Summary> {
        let mut back_off = BackOff::default();
        loop {
            let (this, workflow, order) = (self.clone(), workflow.clone(), order.clone());
            // Spawned, as the task may be cancelled.
            let accept = tokio::spawn(async move {
                let parent = order.parent.clone();
                let child = this.accept(workflow.clone(), order).await?;
                if let Some(parent) = parent {
                    this.link_to_parent(&workflow, &child.id, parent.token)
                        .await?;
                }
                Ok::<_, Error>(child)
            });
            match accept.await? {
                Err(error) if error.kind.retry() == Retry::NotBegun => back_off.pause().await,
                outcome => return outcome,
            }
        }
    }

    /// Notes a child in its parent's journal, or stops it if its task has gone meanwhile.
    async fn link_to_parent(
        self: &Arc<Self>,
        workflow: &WorkflowRecord,
        id: &ExecutionId,
        token: String,
    ) -> Result<()> {
        let arn = workflow.execution_arn(&id.0);
        if let Some(parent) = self.holder_of(&token) {
            let mut editor = self.edit(&parent).await?;
            if editor
                .standing()
                .await?
                .is_some_and(|it| it.callbacks.contains_key(&token))
            {
                editor
                    .append(&Entry::now(Change::Child(token, arn)).into(), false)
                    .await?;
                // A start that is repeated after a crash may find that the child has ended.
                self.tell_parent(workflow, id);
                return Ok(());
            }
        }
        self.abandon_child(&workflow.name.tenant, &arn);
        Ok(())
    }

    fn holder_of(&self, token: &str) -> Option<Live> {
        let (name, id) = token::address(token)?;
        self.find(&(&self.registry.workflow(&name).ok()?.record).into(), &id)
    }

    /// If the execution has ended, tells the task that waits for it. After a crash, that task looks
    /// for itself.
    pub(super) fn tell_parent(self: &Arc<Self>, workflow: &WorkflowRecord, id: &ExecutionId) {
        let child = self.find(&workflow.into(), id);
        let (this, Some(child)) = (
            self.clone(),
            child.filter(|_| !self.is_running(workflow, id)),
        ) else {
            return;
        };
        tokio::spawn(async move {
            let mut back_off = BackOff::default();
            while this.pass_on_end(&child).await.is_err() && !child.queue.discarded.is_cancelled() {
                back_off.pause().await;
            }
        });
    }

    async fn pass_on_end(self: &Arc<Self>, child: &Live) -> Result<()> {
        let key = child.key.clone();
        let record = self
            .records
            .with_store(move |store| storage::read_record(store, &key))
            .await?;
        let told = record.as_ref().and_then(|it| {
            let token = it.parent.clone()?.token;
            Some((self.holder_of(&token)?, token, news_of(it)?))
        });
        match told {
            Some((parent, token, news)) => self
                .tell_own(&parent, token, Message::News(news))
                .await
                .map(drop),
            None => Ok(()),
        }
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
        let waiting =
            {
                let mut editor = self.edit().await?;
                let callbacks = editor
                    .standing()
                    .await?
                    .into_iter()
                    .flat_map(|it| &it.callbacks);
                Vec::from_iter(callbacks.filter_map(|(token, it)| {
                    Some((token.clone(), it.awaited_child()?.to_owned()))
                }))
            };
        let executions = &self.executions;
        for (token, arn) in waiting {
            match executions.child(&self.live.queue.owner.name.tenant, &arn) {
                Some((entry, id)) if executions.find(&(&entry.record).into(), &id).is_some() => {
                    executions.tell_parent(&entry.record, &id);
                }
                _ => {
                    let gone = refusal(
                        "ExecutionDoesNotExist",
                        format!("Execution Does Not Exist: '{arn}'"),
                    );
                    executions
                        .tell_own(&self.live, token, Message::News(News::Failed(gone)))
                        .await?;
                }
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
fn news_of(child: &ExecutionRecord) -> Option<News> {
    let (end, wants_json) = (child.end.as_ref()?, child.parent.as_ref()?.wants_json);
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
