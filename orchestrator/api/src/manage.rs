//! fcfaas's own routes that delete a function, or act on its instances.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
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
use super::{Context, Reply, run_detached};

pub(super) async fn delete(context: Context, target: Target) -> Reply<StatusCode> {
    let name = unqualified(target)?;
    run_detached(async move { context.deployer.delete(&name).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn end_instances(context: Context, target: Target) -> Reply<StatusCode> {
    let entry = context.registry.function(&unqualified(target)?)?;
    entry.pools.values().for_each(|it| it.end_idle_instances());
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
pub(super) struct DedupParameters {
    /// `false` leaves the function's snapshot as it is.
    snapshot: Option<bool>,
}

pub(super) async fn deduplicate(
    context: Context,
    Target { name, .. }: Target,
    Parameters(parameters): Parameters<DedupParameters>,
) -> Reply<Json<DedupResponse>> {
    let entry = context.registry.function(&name)?;
    let pools = entry.all_pools();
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
) -> Reply<usize> {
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
    context: Context,
    principal: Principal,
    Path(instance): Path<String>,
    Parameters(parameters): Parameters<ForkParameters>,
) -> Reply<Json<ForkResponse>> {
    require_snapshots(&context, "fork")?;
    let count = parameters.count.map_or(1, NonZeroUsize::get);
    let fork = async move { context.registry.fork(&principal, instance, count).await };
    let instances = run_detached(fork).await?;
    Ok(Json(ForkResponse { instances }))
}

fn require_snapshots(context: &Context, verb: &str) -> Reply<()> {
    let launcher = &context.launcher;
    let kind = launcher.backend.kind();
    if launcher.clones_functions() {
        return Ok(());
    }
    Err(ApiError::invalid_parameter(format!(
        "the {kind} backend has no VMs to {verb}; serve with firecracker or qemu"
    )))
}
