//! Executions that a client waits for.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use fcfaas_control::registry::WorkflowEntry;
use fcfaas_engine::workflow::{History, Ran, Run};
use fcfaas_engine::workload::TRANSIENT_PREFIX;
use fcfaas_model::Result;
use fcfaas_model::catalog::{Name, WorkflowRecord, new_id};
use fcfaas_model::principal::Principal;
use fcfaas_protocol::MAX_REQUEST_BYTES;
use fcfaas_vmm::background::blocking;
use fcfaas_workflow::history::timeline;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::name::Deployed;
use crate::api::error::ApiError;
use crate::api::extract::{Incoming, Input, Parameters};
use crate::api::lambda::{as_json, new_request, start_headers};
use crate::api::states::MAX_BODY_BYTES;
use crate::api::wire::{SPILLED_HEADER, TransientRun, WORKFLOW_ERROR_HEADER, workflow_result};
use crate::api::{Context, Daemon, Reply, detached, run_detached};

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
    let name = Name::new(
        &format!("{TRANSIENT_PREFIX}{:.8}", new_id()),
        principal.tenant(),
    );
    let deployer = daemon.deployer.clone();
    let record = WorkflowRecord::new(name, request.definition);
    let entry = run_detached(async move { deployer.transient_workflow(record).await }).await?;
    run(daemon, entry, input, wanted).await
}

/// If a timeline is wanted, the response's body is the timeline on one line, and then the result.
async fn run(
    daemon: Arc<Daemon>,
    entry: Arc<WorkflowEntry>,
    input: Bytes,
    wanted: Wanted,
) -> Reply<Response> {
    let (fresh, history) = (new_request(None), History::default());
    let stop = CancellationToken::new();
    let _if_the_client_leaves = stop.clone().drop_guard();
    let run = Run {
        name: fresh.id,
        trace_id: fresh.trace_id,
        depth: 0,
        is_background: false,
        queue_place: None,
        gate: fresh.gate,
        history: history.clone(),
        input,
        stop,
    };
    let ran = execute(daemon, entry, run).await?;
    let mut headers = headers_of(&ran);
    let mut body = workflow_result(ran.ending).unwrap_or_else(|error_json| {
        headers.insert(WORKFLOW_ERROR_HEADER, HeaderValue::from_static("true"));
        error_json
    });
    let mut kind = "application/json";
    if wanted.timeline {
        let spans = blocking(move || Ok(serde_json::to_vec(&timeline(&history.events()))?));
        body = [spans.await?, body].join(&b'\n');
        kind = "application/vnd.fcfaas.timeline";
    }
    Ok((headers, [(header::CONTENT_TYPE, kind)], body).into_response())
}

/// Runs an execution in its own task, so that only `run.stop` can end it early.
pub async fn execute(daemon: Arc<Daemon>, entry: Arc<WorkflowEntry>, run: Run) -> Result<Ran> {
    detached(async move { daemon.invoker.execute(&entry, run).await }).await
}

/// The response headers that name the instance, and count the tasks that ran in other VMs.
pub fn headers_of(ran: &Ran) -> HeaderMap {
    let mut headers = ran.origin.as_ref().map(start_headers).unwrap_or_default();
    headers.insert(SPILLED_HEADER, ran.spilled_tasks.into());
    headers
}
