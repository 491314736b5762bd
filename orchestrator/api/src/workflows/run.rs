//! Executions that a client waits for.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use fcfaas_control::executions::{End, ExecutionId, StartRequest};
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_engine::workflow::{Ending, Run};
use fcfaas_engine::workload::TRANSIENT_PREFIX;
use fcfaas_model::Result;
use fcfaas_model::catalog::{Name, WorkflowRecord, new_id};
use fcfaas_model::principal::Principal;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::history::{Span, timeline};
use fcfaas_workflow::{Event, MachineType};
use serde::Deserialize;

use super::name::Deployed;
use crate::error::ApiError;
use crate::extract::{Incoming, Input, Parameters};
use crate::lambda::{as_json, new_request, start_headers};
use crate::states::MAX_BODY_BYTES;
use crate::wire::{SPILLED_HEADER, TransientRun, WORKFLOW_ERROR_HEADER, workflow_result};
use crate::{Context, Daemon, Reply, detached, run_detached};

#[derive(Deserialize)]
pub struct Wanted {
    #[serde(default)]
    timeline: bool,
}

pub async fn deployed(
    Context { daemon, .. }: Context,
    workflow: Result<Deployed, ApiError>,
    Parameters(wanted): Parameters<Wanted>,
    body: Incoming,
) -> Reply<Response> {
    let body = body.read(MAX_REQUEST_BYTES).await?;
    let input = as_json("the input", body, MAX_REQUEST_BYTES)?;
    run(daemon, workflow?.0, input, wanted).await
}

/// Runs a definition once, and keeps nothing.
pub async fn transient(
    Context { daemon, .. }: Context,
    principal: Principal,
    Parameters(wanted): Parameters<Wanted>,
    Input(request): Input<TransientRun, MAX_BODY_BYTES>,
) -> Reply<Response> {
    let input = as_json("the input", request.input.into(), MAX_REQUEST_BYTES)?;
    let deployer = daemon.deployer.clone();
    let record = WorkflowRecord::new(transient_name(&principal), request.definition);
    let entry = run_detached(async move { deployer.transient_workflow(record).await }).await?;
    run(daemon, entry, input, wanted).await
}

pub fn transient_name(principal: &Principal) -> Name {
    Name::new(
        &format!("{TRANSIENT_PREFIX}{:.8}", new_id()),
        principal.tenant(),
    )
}

/// If a timeline is wanted, the response's body is the timeline on one line, and then the result.
async fn run(
    daemon: Arc<Daemon>,
    entry: Arc<WorkflowEntry>,
    input: Bytes,
    wanted: Wanted,
) -> Reply<Response> {
    let (end, mut headers, spans) = match entry.record.machine_type() {
        MachineType::Express => run_express(daemon, entry, input, &wanted).await?,
        MachineType::Standard => run_standard(daemon, entry, input, &wanted).await?,
    };
    let mut body = workflow_result(end).unwrap_or_else(|error_json| {
        headers.insert(WORKFLOW_ERROR_HEADER, HeaderValue::from_static("true"));
        error_json
    });
    let mut kind = "application/json";
    if wanted.timeline {
        body = [
            blocking(move || Ok(serde_json::to_vec(&spans)?)).await?,
            body,
        ]
        .join(&b'\n');
        kind = "application/vnd.fcfaas.timeline";
    }
    Ok((headers, [(header::CONTENT_TYPE, kind)], body).into_response())
}

async fn run_express(
    daemon: Arc<Daemon>,
    entry: Arc<WorkflowEntry>,
    input: Bytes,
    wanted: &Wanted,
) -> Result<(End, HeaderMap, Vec<Span>)> {
    let fresh = new_request(None);
    let run = Run {
        name: fresh.id,
        trace_id: fresh.trace_id,
        gate: fresh.gate,
        input,
        ..Run::default()
    };
    let (history, _if_the_client_leaves) = (run.history.clone(), run.stop.clone().drop_guard());
    let (ending, headers) = execute(daemon, entry, run).await?;
    let spans = match wanted.timeline {
        true => {
            blocking(move || Ok(timeline(history.events().iter().filter_map(Event::mark)))).await?
        }
        false => Vec::new(),
    };
    Ok((ending.into(), headers, spans))
}

async fn run_standard(
    daemon: Arc<Daemon>,
    entry: Arc<WorkflowEntry>,
    input: Bytes,
    wanted: &Wanted,
) -> Result<(End, HeaderMap, Vec<Span>)> {
    let fresh = new_request(None);
    let order = StartRequest {
        name: fresh.id,
        is_name_generated: true,
        input: String::from_utf8_lossy(&input).into(),
        trace_id: fresh.trace_id,
        ..StartRequest::default()
    };
    let (id, end) = execute_standard(daemon.clone(), entry.record.latest().into(), order).await?;
    let timeline = match wanted.timeline {
        true => daemon.executions.timeline(&entry.record, &id).await?,
        false => None,
    };
    Ok((
        end,
        HeaderMap::new(),
        timeline.map(|it| it.spans).unwrap_or_default(),
    ))
}

/// Runs an execution that is not stored, in its own task, so that only `run.stop` can end it early.
/// The headers name the instance, and count the tasks that ran in other VMs.
pub async fn execute(
    daemon: Arc<Daemon>,
    entry: Arc<WorkflowEntry>,
    run: Run,
) -> Result<(Ending, HeaderMap)> {
    let ran = detached(async move { daemon.executions.run(&entry, run).await }).await?;
    let mut headers = ran.origin.as_ref().map(start_headers).unwrap_or_default();
    headers.insert(SPILLED_HEADER, ran.spilled_tasks.into());
    Ok((ran.ending.unwrap_or(Ending::Aborted), headers))
}

/// Stores an execution, and waits for its end. It goes on if the client leaves.
pub async fn execute_standard(
    daemon: Arc<Daemon>,
    machine: Arc<WorkflowRecord>,
    mut order: StartRequest,
) -> Result<(ExecutionId, End)> {
    order.may_repeat_name = true;
    let (executions, accepted) = (daemon.executions.clone(), machine.clone());
    let id = detached(async move { executions.accept(accepted, order).await })
        .await?
        .id;
    let end = daemon.executions.wait_for_end(&machine, &id).await?;
    Ok((id, end))
}
