//! fcfaas's own routes that delete a function, or act on its instances.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use fcfaas_engine::scheduler::Pool;
use fcfaas_model::catalog::Target;
use fcfaas_model::principal::Principal;
use serde::Deserialize;

use super::error::ApiError;
use super::extract::Parameters;
use super::inspect::describe;
use super::lambda::unqualified;
use super::wire::{DedupResponse, ForkResponse};
use super::{Context, run_detached};

pub(super) async fn delete(
    State(context): State<Context>,
    target: Target,
) -> Result<StatusCode, ApiError> {
    let name = unqualified(target)?;
    run_detached(async move { context.daemon.deployer.delete(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn end_instances(
    State(context): State<Context>,
    target: Target,
) -> Result<StatusCode, ApiError> {
    let entry = context.daemon.registry.function(&unqualified(target)?)?;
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
    let entry = context.daemon.registry.function(&name)?;
    let pools = Vec::from_iter(entry.pools.values().cloned());
    Ok(Json(DedupResponse {
        instances: deduplicate_pools(&context, &pools, &parameters).await?,
        function: describe(&entry),
    }))
}

/// Deduplicates the pools, and returns how many of their instances are now deduplicated.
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
    let instances = run_detached(async move {
        context
            .daemon
            .registry
            .fork(&principal, instance, count)
            .await
    });
    Ok(Json(ForkResponse {
        instances: instances.await?,
    }))
}

fn require_snapshots(context: &Context, verb: &str) -> Result<(), ApiError> {
    let launcher = &context.daemon.launcher;
    let kind = launcher.backend.kind();
    if launcher.clones_functions() {
        return Ok(());
    }
    Err(ApiError::invalid_parameter(format!(
        "the {kind} backend has no VMs to {verb}; serve with firecracker or qemu"
    )))
}
