//! Our own routes, which the command line uses.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fcfaas_network::Rule;
use fcfaas_protocol::{MAX_REQUEST_BYTES, Runtime};
use fcfaas_snapshots::Digest;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::error::ApiError;
use super::extract::{Caller, Parameters, read_body};
use super::wire::{
    BucketInfo, DedupResponse, ForkResponse, FunctionInfo, HostInfo, JSON_LINES, Load,
};
use super::{Context, despite_hang_up};
use crate::access::Principal;
use crate::background::blocking;
use crate::catalog::{Name, Target, VersionId};
use crate::logs::{LogLine, LogReader};
use crate::roster::InstanceInfo;
use crate::scheduler::Pool;
use crate::service::Entry;
use crate::workload::Workload;

/// The least that a request to this server costs, for benchmarks to compare with.
pub(super) async fn echo(State(context): State<Context>, body: Body) -> Result<Bytes, ApiError> {
    read_body(&context.service, body, MAX_REQUEST_BYTES).await
}

pub(super) async fn host(State(context): State<Context>, principal: Principal) -> Json<HostInfo> {
    let backend = &context.service.workshop.launcher.backend;
    let bucket = context.service.workshop.store.bucket();
    Json(HostInfo {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        commit: option_env!("FCFAAS_COMMIT").map(str::to_owned),
        backend: backend.kind(),
        vmm: backend.vmm().map(str::to_owned),
        emulated: backend.is_emulated(),
        memory: (principal == Principal::Operator).then(|| context.service.workshop.ledger.audit()),
        s3: bucket
            .filter(|_| principal == Principal::Operator)
            .map(BucketInfo::of),
    })
}

pub(super) async fn list(
    State(context): State<Context>,
    principal: Principal,
) -> Json<Vec<FunctionInfo>> {
    Json(
        context
            .service
            .functions(&principal)
            .iter()
            .map(|entry| describe(entry))
            .collect(),
    )
}

pub(super) async fn instances(
    State(context): State<Context>,
    principal: Principal,
) -> Result<Json<Vec<InstanceInfo>>, ApiError> {
    let mut instances = context.service.roster.list().await?;
    instances.retain(|it| principal.sees(&it.tenant));
    for instance in instances.iter_mut().filter(|it| !it.is_workflow) {
        if let Ok(entry) = context
            .service
            .function(&Name::new(&instance.function, &instance.tenant))
            && let Some(pool) = entry.pools.get(&instance.version)
        {
            instance.function_taints = pool.deployment.health.lock().taints.clone();
        }
    }
    Ok(Json(instances))
}

pub(super) async fn load(State(context): State<Context>, principal: Principal) -> Json<Vec<Load>> {
    let pools = context.service.pools_of(&principal);
    Json(pools.iter().map(|pool| load_of(pool)).collect())
}

pub(super) fn load_of(pool: &Pool) -> Load {
    let (deployment, (running, queued)) = (&pool.deployment, pool.load());
    let (workload, held) = (&deployment.workload, deployment.snapshot());
    Load {
        name: workload.name().short.clone(),
        tenant: workload.name().tenant.clone(),
        version: workload.version(),
        is_workflow: matches!(workload, Workload::Workflow(_)),
        meters: deployment.meters.lock().clone(),
        snapshot_bytes: held.as_ref().map_or(0, |it| it.diff_bytes()),
        stored_bytes: held.as_ref().map_or(0, |it| it.stored_bytes()),
        running,
        queued,
    }
}

pub(super) async fn code(State(context): State<Context>, target: Target) -> Result<Body, ApiError> {
    let record = &context.service.function(&target.name)?.record;
    let version = match record.resolve(target.qualifier.as_deref())? {
        VersionId::Latest => record.newest(),
        id => record.version(id)?,
    };
    read_blob(context, version.code.digest).await
}

/// The rules that its connections are judged by, in order.
pub(super) async fn network(
    State(context): State<Context>,
    target: Target,
) -> Result<Json<Vec<Rule>>, ApiError> {
    let record = &context.service.function(&target.name)?.record;
    let settings = &record
        .version(record.resolve(target.qualifier.as_deref())?)?
        .settings;
    Ok(Json(
        context
            .service
            .workshop
            .launcher
            .uplink
            .firewall(&target.name.tenant, settings)
            .rules(),
    ))
}

pub(super) async fn layer_code(
    State(context): State<Context>,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Result<Body, ApiError> {
    let layer = context
        .service
        .layer_with(&caller.layer(&name)?, number)
        .await?;
    read_blob(context, layer.version(number)?.code.digest).await
}

async fn read_blob(context: Context, digest: Digest) -> Result<Body, ApiError> {
    let file = blocking(move || Ok(context.service.workshop.store.open_blob(digest)?)).await?;
    Ok(Body::from_stream(ReaderStream::with_capacity(
        tokio::fs::File::from_std(file),
        1 << 18,
    )))
}

pub(super) async fn delete(
    State(context): State<Context>,
    Target { name, .. }: Target,
) -> Result<StatusCode, ApiError> {
    despite_hang_up(async move { context.service.delete(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn end_instances(
    State(context): State<Context>,
    Target { name, .. }: Target,
) -> Result<StatusCode, ApiError> {
    let entry = context.service.function(&name)?;
    entry.pools.values().for_each(|it| it.end_idle_instances());
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
pub(super) struct DedupParameters {
    /// `false` leaves the function's snapshot as it is.
    snapshot: Option<bool>,
}

pub(super) async fn deduplicate(
    State(context): State<Context>,
    Target { name, .. }: Target,
    Parameters(parameters): Parameters<DedupParameters>,
) -> Result<Json<DedupResponse>, ApiError> {
    let entry = context.service.function(&name)?;
    let pools = Vec::from_iter(entry.pools.values().cloned());
    Ok(Json(DedupResponse {
        instances: deduplicate_pools(&context, &pools, &parameters).await?,
        function: describe(&entry),
    }))
}

/// Counts their deduplicated instances.
pub(super) async fn deduplicate_pools(
    context: &Context,
    pools: &[Arc<Pool>],
    parameters: &DedupParameters,
) -> Result<usize, ApiError> {
    require_snapshots(context, "deduplicate")?;
    let mut instances = 0;
    for pool in pools {
        instances += pool.deduplicate_instances().await;
        if parameters.snapshot != Some(false) {
            pool.deduplicate_snapshot().await;
        }
    }
    Ok(instances)
}

#[derive(Deserialize)]
pub(super) struct ForkParameters {
    count: Option<NonZeroUsize>,
}

pub(super) async fn fork(
    State(context): State<Context>,
    principal: Principal,
    Path(instance): Path<String>,
    Parameters(parameters): Parameters<ForkParameters>,
) -> Result<Json<ForkResponse>, ApiError> {
    require_snapshots(&context, "fork")?;
    let count = parameters.count.map_or(1, NonZeroUsize::get);
    let instances =
        despite_hang_up(async move { context.service.fork(&principal, instance, count).await });
    Ok(Json(ForkResponse {
        instances: instances.await?,
    }))
}

fn require_snapshots(context: &Context, verb: &str) -> Result<(), ApiError> {
    let launcher = &context.service.workshop.launcher;
    let kind = launcher.backend.kind();
    if launcher.clones_functions() {
        return Ok(());
    }
    Err(ApiError::invalid_parameter(match kind.is_vm() {
        true => format!("with this start_from, there is no snapshot, so nothing to {verb}"),
        false => format!("the {kind} backend has no VMs to {verb}; serve with firecracker or qemu"),
    }))
}

#[derive(Deserialize)]
pub(super) struct LogParameters {
    #[serde(default)]
    follow: bool,
}

pub(super) async fn logs(
    State(context): State<Context>,
    caller: Caller,
    Target { name, .. }: Target,
    Parameters(parameters): Parameters<LogParameters>,
) -> Result<Response, ApiError> {
    let reader = context.service.function(&name)?.log.reader();
    Ok(stream_log(context, caller, reader, &parameters))
}

/// One JSON object on each line.
pub(super) fn stream_log(
    context: Context,
    caller: Caller,
    mut reader: LogReader,
    parameters: &LogParameters,
) -> Response {
    let kept = stream::iter([reader.take()]);
    let later = stream::unfold(parameters.follow.then_some(reader), async |reader| {
        let mut reader: LogReader = reader?;
        Some((reader.next().await?, Some(reader)))
    });
    let later = later.take_while(move |_| std::future::ready(caller.is_still_admitted()));
    let batches = kept.chain(later.take_until(context.stopping.cancelled_owned()));
    let body =
        Body::from_stream(batches.map(|lines| Ok::<_, Infallible>(LogLine::encode_all(&lines))));
    ([("content-type", JSON_LINES)], body).into_response()
}

/// Its `$LATEST`.
pub(super) fn describe(entry: &Entry) -> FunctionInfo {
    let deployment = entry
        .pools
        .get(&VersionId::Latest)
        .map(|pool| &pool.deployment);
    let held = deployment.and_then(|it| it.snapshot());
    let (snapshot_bytes, stored_bytes) = deployment.map_or((0, 0), |it| it.snapshot_bytes());
    let meters = deployment.map(|it| it.meters.lock().clone());
    let meters = meters.unwrap_or_default();
    let (latest, settings) = (&entry.record.latest, &entry.record.latest.settings);
    FunctionInfo {
        name: entry.record.name.short.clone(),
        runtime: settings.runtime.unwrap_or(Runtime::Provided.into()),
        handler: settings.handler.clone().unwrap_or_default(),
        state: latest.state.name().to_lowercase(),
        isolation: deployment.map_or(settings.isolation, |it| it.isolation()),
        memory_mb: settings.memory_mb,
        tmp_mb: settings.tmp_mb,
        timeout_seconds: settings.timeout_seconds,
        vcpus: settings.vcpus,
        deployed: latest.deployed,
        max_age_seconds: settings.max_age_seconds,
        tenant: entry.record.name.tenant.clone(),
        network: settings.network.clone(),
        role: settings.role.clone(),
        min_warm: settings.min_warm,
        latency_target_ms: settings.latency_target_ms,
        starts: meters.starts(),
        rewinds: meters.rewind_us.count(),
        health: deployment
            .map(|it| it.health.lock().clone())
            .unwrap_or_default(),
        snapshot_bytes,
        stored_bytes,
        code_bytes: held.as_ref().map_or(0, |held| held.code_bytes()),
    }
}
