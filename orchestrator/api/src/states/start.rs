//! StartExecution and StartSyncExecution.

use std::sync::Arc;

use axum::http::HeaderMap;
use fcfaas_control::executions::{End, ExecutionId, StartRequest};
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_engine::workflow::Run;
use fcfaas_model::catalog::{WorkflowRecord, check_execution_name, check_trace_header};
use fcfaas_model::checks::check_json;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_workflow::MachineType;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::error::StatesError;
use super::executions::Description;
use super::{Answer, Included, Reply, arn, seconds};
use crate::bodies::current_gate;
use crate::extract::Caller;
use crate::lambda::new_request;
use crate::workflows::{execute, execute_standard};
use crate::{Context, detached};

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
    /// The workflow, its record at the version that is to run, and the request to run it.
    async fn resolve(
        &mut self,
        context: &Context,
        caller: &Caller,
    ) -> Reply<(Arc<WorkflowEntry>, Arc<WorkflowRecord>, StartRequest)> {
        let find = || {
            let (entry, qualifier) =
                arn::machine(context, &caller.principal, &self.state_machine_arn)?;
            let found = entry.record.qualified(qualifier, fastrand::u32(..100));
            Reply::Ok((
                found.ok_or_else(|| arn::no_machine(&self.state_machine_arn))?,
                entry,
            ))
        };
        let ((machine, qualifiers), entry) = context.cluster.find_anywhere(find).await?;
        let order = StartRequest {
            may_repeat_name: machine.machine_type() == MachineType::Express,
            qualifiers,
            ..self.take_order()?
        };
        Ok((entry, machine, order))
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
        let trace = self.trace_header.as_deref().filter(|it| !it.is_empty());
        check_trace_header(trace.unwrap_or_default()).map_err(StatesError::invalid)?;
        let fresh = new_request(trace);
        let is_name_generated = self.name.is_none();
        let name = self.name.take().unwrap_or(fresh.id);
        check_execution_name(&name).map_err(|why| StatesError::new("InvalidName", why))?;
        Ok(StartRequest {
            name,
            is_name_generated,
            input,
            trace_id: fresh.trace_id,
            ..StartRequest::default()
        })
    }
}

pub async fn start(context: Context, caller: Caller, mut asked: Start) -> Reply {
    let (entry, machine, order) = asked.resolve(&context, &caller).await?;
    let accepted = detached(async move { context.executions.accept(machine, order).await }).await?;
    Ok(Answer(json!({
        "executionArn": arn::of_execution(&caller.principal, &entry.record, &accepted.id),
        "startDate": seconds(accepted.accepted),
    })))
}

/// As on AWS, a synchronous Express execution leaves no record. AWS refuses a Standard one.
pub async fn start_and_wait(
    context: Context,
    caller: Caller,
    mut asked: Start,
) -> Reply<(HeaderMap, Answer)> {
    let (entry, machine, order) = asked.resolve(&context, &caller).await?;
    let (input, trace_id, accepted) = (
        order.input.clone(),
        order.trace_id.clone(),
        Timestamp::now(),
    );
    let (id, end, headers) = match machine.machine_type() {
        MachineType::Standard => {
            let (id, end) = execute_standard(context.daemon, machine.clone(), order).await?;
            (id, end, HeaderMap::new())
        }
        MachineType::Express => {
            let run = Run {
                name: order.name.clone(),
                machine: Some(machine.clone()),
                input: order.input.into(),
                trace_id: order.trace_id,
                gate: current_gate(),
                ..Run::default()
            };
            let (ending, headers) = execute(context.daemon, entry, run).await?;
            (ExecutionId(order.name), End::from(ending), headers)
        }
    };
    let description = Description {
        workflow: &machine,
        id: &id,
        input: &input,
        trace_id: trace_id.as_deref(),
        accepted,
        end: Some(&end),
    };
    Ok((
        headers,
        description.show(&caller.principal, &asked.included_data),
    ))
}
