//! fcfaas's own routes that show the host, its functions and their instances.

use axum::Json;
use axum::body::Bytes;
use fcfaas_control::registry::FunctionEntry;
use fcfaas_engine::instance_table::InstanceInfo;
use fcfaas_engine::scheduler::Pool;
use fcfaas_engine::watcher::with_margin;
use fcfaas_engine::workload::Workload;
use fcfaas_model::catalog::{Name, Target, VersionId};
use fcfaas_model::principal::Principal;
use fcfaas_network::Rule;
use fcfaas_protocol::{MAX_REQUEST_BYTES, Runtime};

use super::extract::Incoming;
use super::wire::{BucketInfo, FunctionInfo, HostInfo, Load};
use super::{Context, Reply};

/// Returns the body unchanged, so that benchmarks can measure the HTTP server's cost alone.
pub(super) async fn echo(body: Incoming) -> Reply<Bytes> {
    body.read(MAX_REQUEST_BYTES).await
}

pub(super) async fn host(context: Context, principal: Principal) -> Json<HostInfo> {
    let backend = &context.launcher.backend;
    Json(HostInfo {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        commit: context.commit.map(str::to_owned),
        backend: backend.kind(),
        vmm: backend.vmm().map(str::to_owned),
        emulated: backend.is_emulated(),
        small_instance_bytes: with_margin(backend.starting_bytes()),
        is_refilling: backend.is_refilling(),
        memory: (principal == Principal::Operator).then(|| context.scheduler.budget.audit()),
        s3: BucketInfo::of(&context).filter(|_| principal == Principal::Operator),
    })
}

pub(super) async fn list(context: Context, principal: Principal) -> Json<Vec<FunctionInfo>> {
    let entries = context.registry.functions(&principal);
    Json(entries.iter().map(|entry| describe(entry)).collect())
}

pub(super) async fn instances(
    context: Context,
    principal: Principal,
) -> Reply<Json<Vec<InstanceInfo>>> {
    let mut instances = context.scheduler.instances.list().await?;
    instances.retain(|it| principal.sees(&it.tenant));
    for instance in instances.iter_mut().filter(|it| !it.is_workflow) {
        let name = Name::new(&instance.function, &instance.tenant);
        if let Ok(entry) = context.registry.function(&name)
            && let Some(pool) = entry.pools.get(&instance.version)
        {
            instance.function_taints = pool.deployment.health.lock().taints.clone();
        }
    }
    Ok(Json(instances))
}

pub(super) async fn load(context: Context, principal: Principal) -> Json<Vec<Load>> {
    let pools = context.registry.pools_of(&principal);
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

/// The firewall rules for a function's connections, in the order in which they apply.
pub(super) async fn network(context: Context, target: Target) -> Reply<Json<Vec<Rule>>> {
    let record = &context.registry.function(&target.name)?.record;
    let version = record.version(record.resolve(target.qualifier.as_deref())?)?;
    let network = &context.launcher.network;
    let firewall = network.firewall(&target.name.tenant, &version.settings);
    Ok(Json(firewall.rules()))
}

/// Describes the function's `$LATEST`.
pub(super) fn describe(entry: &FunctionEntry) -> FunctionInfo {
    let pool = entry.pools.get(&VersionId::Latest);
    let deployment = pool.map(|pool| &pool.deployment);
    let held = deployment.and_then(|it| it.snapshot());
    let (snapshot_bytes, stored_bytes) = deployment.map_or((0, 0), |it| it.snapshot_bytes());
    let meters = deployment.map(|it| it.meters.lock().clone());
    let meters = meters.unwrap_or_default();
    let (latest, settings) = (&entry.record.latest, &entry.record.latest.settings);
    let init = deployment.and_then(|it| it.init());
    let has_used_network = init.as_ref().is_some_and(|it| it.used_network);
    FunctionInfo {
        name: entry.record.name.short.clone(),
        runtime: settings.runtime.unwrap_or(Runtime::Provided.into()),
        handler: settings.handler.clone().unwrap_or_default(),
        state: latest.state.name().to_lowercase(),
        isolation: deployment.map_or(settings.isolation, |it| it.isolation()),
        init,
        snap_start: latest.has_snap_start(),
        memory_mb: settings.memory_mb,
        tmp_mb: settings.tmp_mb,
        timeout_seconds: settings.timeout_seconds,
        vcpus: settings.vcpus,
        deployed: latest.deployed,
        max_age_seconds: deployment.map_or(settings.max_age_seconds, |it| {
            it.max_age_seconds(has_used_network)
        }),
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
        runtime_bytes: held.as_ref().map_or(0, |held| held.runtime_bytes()),
        code_bytes: held.as_ref().map_or(0, |held| held.code_bytes()),
    }
}
