//! StartExecution and StartSyncExecution.

use std::sync::Arc;

use axum::http::HeaderMap;
use fcfaas_control::executions::{End, ExecutionId, StartRequest};
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_engine::workflow::{History, Run};
use fcfaas_model::checks::check_json;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::error::StatesError;
use super::executions::Description;
use super::{Answer, Included, Reply, arn, machines, seconds};
use crate::api::bodies::current_gate;
use crate::api::extract::Caller;
use crate::api::lambda::new_request;
use crate::api::workflows::{execute, headers_of};
use crate::api::{Context, detached};

const MAX_TRACE_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Start {
    state_machine_arn: String,
    name: Option<String>,
    input: Option<String>,
    trace_header: Option<String>,
    #[serde(default)]
    included_data: Included,
}

impl Start {
    async fn machine(&self, context: &Context, caller: &Caller) -> Reply<Arc<WorkflowEntry>> {
        let find = || arn::machine(context, &caller.principal, &self.state_machine_arn);
        context.cluster.find_anywhere(find).await
    }

    fn take_order(&mut self) -> Reply<StartRequest> {
        let input = self.input.take().filter(|input| !input.is_empty());
        let input = input.unwrap_or_else(|| "{}".to_owned());
        if input.len() > MAX_REQUEST_BYTES {
            return Err(StatesError::invalid(format!(
                "the input can have at most {MAX_REQUEST_BYTES} bytes"
            )));
        }
        check_json("the input", input.as_bytes())
            .map_err(|why| StatesError::new("InvalidExecutionInput", why))?;
        // Functions receive the trace id in an HTTP header, so it must be printable ASCII.
        let is_fit = |trace: &str| {
            trace.len() <= MAX_TRACE_BYTES && trace.bytes().all(|it| matches!(it, b' '..=b'~'))
        };
        let trace = self.trace_header.as_deref().filter(|it| !it.is_empty());
        if !trace.is_none_or(is_fit) {
            return Err(StatesError::invalid(format!(
                "traceHeader must be at most {MAX_TRACE_BYTES} printable ASCII characters"
            )));
        }
        let fresh = new_request(trace);
        let is_name_generated = self.name.is_none();
        let name = self.name.take().unwrap_or(fresh.id);
        arn::check_execution_name(&name)?;
        Ok(StartRequest {
            name,
            is_name_generated,
            input,
            trace_id: fresh.trace_id,
        })
    }
}

pub async fn start(context: Context, caller: Caller, mut asked: Start) -> Reply {
    let entry = asked.machine(&context, &caller).await?;
    let (order, workflow) = (asked.take_order()?, entry.clone());
    let accepted = detached(async move {
        let may_repeat_name = machines::is_express(&workflow.record);
        context
            .executions
            .accept(&workflow.record, order, may_repeat_name)
            .await
    });
    let accepted = accepted.await?;
    Ok(Answer(json!({
        "executionArn": arn::of_execution(&caller.principal, &entry.record, &accepted.id),
        "startDate": seconds(accepted.accepted),
    })))
}

/// As on AWS, a synchronous execution leaves no record.
pub async fn start_and_wait(
    context: Context,
    caller: Caller,
    mut asked: Start,
) -> Reply<(HeaderMap, Answer)> {
    let entry = asked.machine(&context, &caller).await?;
    let (order, accepted) = (asked.take_order()?, Timestamp::now());
    let run = Run {
        name: order.name.clone(),
        input: order.input.clone().into(),
        trace_id: order.trace_id.clone(),
        depth: 0,
        is_background: false,
        queue_place: None,
        gate: current_gate(),
        stop: Default::default(),
        history: History::default(),
    };
    let ran = execute(context.daemon, entry.clone(), run).await?;
    let headers = headers_of(&ran);
    let description = Description {
        workflow: &entry.record,
        id: &ExecutionId(order.name),
        input: &order.input,
        trace_id: order.trace_id.as_deref(),
        accepted,
        end: Some(&End::from(ran.ending)),
    };
    let shown = description.show(&caller.principal, &asked.included_data);
    Ok((headers, shown))
}
