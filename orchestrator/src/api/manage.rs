//! Our own routes, which the command line uses.

use std::convert::Infallible;
use std::num::NonZeroUsize;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_protocol::{Checkpoint, Loaded};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::error::ApiError;
use super::wire::{
    DedupResponse, DeployRequest, DeployResponse, ForkResponse, FunctionInfo, HostInfo,
};
use super::{Context, read_body};
use crate::deployment::Deployment;
use crate::guest::brief;
use crate::launcher::Rejected;
use crate::logs::{LogLine, LogReader};
use crate::roster::InstanceInfo;
use crate::service::Deployed;

/// The largest package, stored rather than compressed, in base64.
const MAX_DEPLOY_BYTES: usize = 360_000_000;
const MAX_WARNINGS: usize = 32;

pub(super) async fn host(State(context): State<Context>) -> Json<HostInfo> {
    let backend = &context.service.workshop.launcher.backend;
    Json(HostInfo {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        backend: backend.kind(),
        emulated: backend.is_emulated(),
        memory: context.service.workshop.ledger.audit(),
    })
}

pub(super) async fn list(State(context): State<Context>) -> Json<Vec<FunctionInfo>> {
    let deployments = context.service.deployments();
    Json(
        deployments
            .iter()
            .map(|deployment| describe(deployment))
            .collect(),
    )
}

pub(super) async fn instances(
    State(context): State<Context>,
) -> Result<Json<Vec<InstanceInfo>>, ApiError> {
    let mut instances = context.service.roster.list().await?;
    for instance in &mut instances {
        if let Ok(pool) = context.service.pool(&instance.function) {
            instance.function_taints = pool.deployment.health.lock().taints.clone();
        }
    }
    Ok(Json(instances))
}

pub(super) async fn deploy(
    State(context): State<Context>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<DeployResponse>, ApiError> {
    let body = read_body(body, MAX_DEPLOY_BYTES).await?;
    let (settings, zip) = crate::background::blocking(move || {
        let parse = || {
            let request: DeployRequest = serde_json::from_slice(&body)?;
            anyhow::Ok((request.settings, BASE64.decode(request.zip)?))
        };
        Ok(parse().map_err(|error| Rejected(error.context("malformed deploy request")))?)
    })
    .await?;
    let deploy = async move { context.service.deploy(name, settings, zip).await };
    let Deployed {
        deployment,
        loaded,
        timings,
    } = despite_hang_up(deploy).await?;
    Ok(Json(DeployResponse {
        function: FunctionInfo {
            isolation: deployment.isolation(Some(&loaded)),
            ..describe(&deployment)
        },
        boot_ms: timings.boot.as_secs_f64() * 1000.0,
        init_ms: timings.init.as_secs_f64() * 1000.0,
        warmups: loaded.warmups,
        warnings: warnings(&loaded),
    }))
}

pub(super) async fn delete(
    State(context): State<Context>,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    despite_hang_up(async move { context.service.delete(name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub(super) struct DedupParameters {
    /// `false` leaves the function's snapshot as it is.
    snapshot: Option<bool>,
}

pub(super) async fn deduplicate(
    State(context): State<Context>,
    Path(name): Path<String>,
    parameters: Result<Query<DedupParameters>, QueryRejection>,
) -> Result<Json<DedupResponse>, ApiError> {
    let parameters = parameters.map_err(ApiError::invalid_parameter)?;
    let pool = context.service.pool(&name)?;
    require_vms(&context, "deduplicate")?;
    let instances = pool.deduplicate_instances().await;
    if parameters.snapshot != Some(false) {
        pool.deduplicate_snapshot().await;
    }
    Ok(Json(DedupResponse {
        instances,
        function: describe(&pool.deployment),
    }))
}

#[derive(Deserialize)]
pub(super) struct ForkParameters {
    count: Option<NonZeroUsize>,
}

pub(super) async fn fork(
    State(context): State<Context>,
    Path(instance): Path<String>,
    parameters: Result<Query<ForkParameters>, QueryRejection>,
) -> Result<Json<ForkResponse>, ApiError> {
    let parameters = parameters.map_err(ApiError::invalid_parameter)?;
    require_vms(&context, "fork")?;
    let count = parameters.count.map_or(1, NonZeroUsize::get);
    let instances = despite_hang_up(async move { context.service.fork(instance, count).await });
    Ok(Json(ForkResponse {
        instances: instances.await?,
    }))
}

fn require_vms(context: &Context, verb: &str) -> Result<(), ApiError> {
    let kind = context.service.workshop.launcher.backend.kind();
    if kind.is_vm() {
        return Ok(());
    }
    Err(ApiError::invalid_parameter(format!(
        "the {kind} backend has no VMs to {verb}; serve with firecracker or qemu"
    )))
}

#[derive(Deserialize)]
pub(super) struct LogParameters {
    #[serde(default)]
    follow: bool,
}

/// One JSON object on each line.
pub(super) async fn logs(
    State(context): State<Context>,
    Path(name): Path<String>,
    Query(parameters): Query<LogParameters>,
) -> Result<Response, ApiError> {
    let mut reader = context.service.pool(&name)?.deployment.log.reader();
    let kept = stream::iter([reader.take()]);
    let later = stream::unfold(parameters.follow.then_some(reader), async |reader| {
        let mut reader: LogReader = reader?;
        Some((reader.next().await?, Some(reader)))
    });
    let batches = kept.chain(later.take_until(context.stopping.cancelled_owned()));
    let body = Body::from_stream(batches.map(|lines| Ok::<_, Infallible>(json_lines(&lines))));
    Ok(([("content-type", "application/x-ndjson")], body).into_response())
}

fn json_lines(lines: &[LogLine]) -> String {
    let encoded = lines
        .iter()
        .filter_map(|line| serde_json::to_string(line).ok());
    encoded.map(|line| line + "\n").collect()
}

/// Runs a change in its own task, so that a client who leaves cannot stop it half-way.
async fn despite_hang_up<T: Send + 'static>(
    change: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::spawn(change).await?
}

fn describe(deployment: &Deployment) -> FunctionInfo {
    let (held, stored) = (deployment.snapshot(), deployment.stored_snapshot());
    let (loaded, snapshot_bytes, stored_bytes) = match (&held, &stored) {
        (Some(held), _) => (Some(&held.loaded), held.diff_bytes(), held.stored_bytes()),
        (None, Some(stored)) => (Some(&stored.loaded), stored.diff_bytes, stored.patch_bytes),
        (None, None) => (None, 0, 0),
    };
    let function = &deployment.function;
    FunctionInfo {
        name: function.name.clone(),
        runtime: function.runtime,
        handler: function.handler.clone(),
        isolation: deployment.isolation(loaded),
        memory_mb: function.settings.memory_mb,
        timeout_seconds: function.settings.timeout_seconds,
        vcpus: function.settings.vcpus,
        deployed: deployment.record.deployed,
        max_age_seconds: function.settings.max_age_seconds,
        tenant: function.settings.tenant.clone(),
        min_warm: function.settings.min_warm,
        latency_target_ms: function.settings.latency_target_ms,
        health: deployment.health.lock().clone(),
        snapshot_bytes,
        stored_bytes,
        code_bytes: held.as_ref().map_or(0, |held| held.code_bytes()),
    }
}

fn warnings(loaded: &Loaded) -> Vec<String> {
    let refusal = match &loaded.checkpoint {
        Checkpoint::Refused(why) => Some(format!(
            "it cannot be rewound, so it runs with `vm` isolation: {}",
            brief(why)
        )),
        Checkpoint::Taken | Checkpoint::NotRequested => None,
    };
    let others = loaded
        .warnings
        .iter()
        .take(MAX_WARNINGS)
        .map(|warning| brief(warning));
    refusal.into_iter().chain(others).collect()
}
