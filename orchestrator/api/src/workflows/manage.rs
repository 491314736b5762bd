//! fcfaas's own routes that deploy, list, inspect and delete workflows.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use fcfaas_control::executions::{ExecutionId, Timeline};
use fcfaas_control::registry::WorkflowInfo;
use fcfaas_model::catalog::{WorkflowRecord, parse_workflow, tags};
use fcfaas_model::error::NotFound;
use fcfaas_model::principal::Principal;
use serde::Deserialize;

use super::name::Deployed;
use crate::extract::{Caller, Input, Parameters};
use crate::logs::{LogQuery, stream_log};
use crate::manage::{DedupParameters, deduplicate_pools};
use crate::states::MAX_BODY_BYTES;
use crate::wire::{WorkflowDedupResponse, WorkflowDeployRequest, WorkflowDeployResponse};
use crate::{Context, Reply, run_detached};
use fcfaas_control::log_files::LogOwner;

pub async fn list(context: Context, principal: Principal) -> Json<Vec<WorkflowInfo>> {
    let entries = context.registry.workflows(&principal);
    Json(entries.iter().map(|entry| entry.info()).collect())
}

/// Answers once the workflow can run.
pub async fn deploy(
    Context { daemon, .. }: Context,
    principal: Principal,
    Path(name): Path<String>,
    Input(request): Input<WorkflowDeployRequest, MAX_BODY_BYTES>,
) -> Reply<Json<WorkflowDeployResponse>> {
    let name = match &request.tenant {
        Some(tenant) => format!("{}+{tenant}", parse_workflow(&name)?.0),
        None => name,
    };
    let name = daemon.registry.locate_workflow(&principal, &name)?;
    let mut record = WorkflowRecord::new(name, request.definition);
    if let Ok(present) = daemon.registry.workflow(&record.name) {
        // The workflow keeps its executions, and the fields that only Step Functions' API can set.
        record = WorkflowRecord {
            definition: record.definition,
            revision: record.revision,
            updated: record.updated,
            ..present.record.clone()
        };
    }
    // This request gives every setting, so drop the setting tags, which could disagree with it.
    record.tags.retain(|key, _| !tags::is_ours(key));
    (record.memory_mb, record.vcpus) = (request.memory_mb, request.vcpus);
    let lanes = request.lanes.map(|it| it.parse()).transpose()?;
    record.lanes = lanes.unwrap_or_default();
    request
        .of_type
        .into_iter()
        .for_each(|it| record.set_machine_type(it));
    let deployed =
        run_detached(async move { daemon.deployer.deploy_workflow(record).await }).await?;
    Ok(Json(WorkflowDeployResponse {
        workflow: deployed.entry.info(),
        boot_ms: deployed.timings.boot.as_secs_f64() * 1000.0,
        init_ms: deployed.timings.init.as_secs_f64() * 1000.0,
        warnings: deployed.warnings,
    }))
}

pub async fn delete(
    Context { daemon, .. }: Context,
    principal: Principal,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    let name = daemon.registry.locate_workflow(&principal, &name)?;
    run_detached(async move { daemon.delete_workflow(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn deduplicate(
    context: Context,
    Deployed(entry): Deployed,
    Parameters(parameters): Parameters<DedupParameters>,
) -> Reply<Json<WorkflowDedupResponse>> {
    Ok(Json(WorkflowDedupResponse {
        instances: deduplicate_pools(&context, std::slice::from_ref(&entry.pool), &parameters)
            .await?,
        workflow: entry.info(),
    }))
}

#[derive(Deserialize)]
pub struct Named {
    execution: ExecutionId,
}

pub async fn timeline(
    context: Context,
    Deployed(entry): Deployed,
    Parameters(Named { execution }): Parameters<Named>,
) -> Reply<Json<Timeline>> {
    let timeline = context
        .executions
        .timeline(&entry.record, &execution)
        .await?;
    let (name, id) = (&entry.record.name, execution.0);
    let missing =
        format!("there is no execution {id:.200}; `fcfaas workflow executions {name}` lists them");
    Ok(Json(timeline.ok_or(NotFound(missing))?))
}

pub async fn logs(
    context: Context,
    caller: Caller,
    Deployed(entry): Deployed,
    query: LogQuery,
) -> Reply<Response> {
    stream_log(
        context,
        caller,
        LogOwner::Workflow(&entry.record.name),
        query,
    )
    .await
}
