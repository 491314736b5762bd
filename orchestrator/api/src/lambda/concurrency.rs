//! Reserved concurrency (a maximum of requests) and provisioned (a minimum of warm instances).

use axum::Json;
use axum::http::StatusCode;
use fcfaas_control::registry::FunctionEntry;
use fcfaas_model::catalog::{self, Provisioned, Target};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::functions::unqualified;
use super::paging::Paging;
use super::{Reply, lambda_time, without_nulls};
use crate::Context;
use crate::error::ApiError;
use crate::extract::{Input, Parameters};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReservedConcurrency {
    #[serde(rename = "ReservedConcurrentExecutions")]
    limit: u32,
}

pub(super) async fn reserve(
    context: Context,
    target: Target,
    Input(new): Input<ReservedConcurrency>,
) -> Reply {
    set_limit(&context, &target, Some(new.limit)).await?;
    Ok(Json(json!({"ReservedConcurrentExecutions": new.limit})))
}

pub(super) async fn unreserve(context: Context, target: Target) -> Reply<StatusCode> {
    set_limit(&context, &target, None).await
}

async fn set_limit(context: &Context, target: &Target, limit: Option<u32>) -> Reply<StatusCode> {
    unqualified(target.clone())?;
    let edit = context.edit(target, move |record, _| {
        record.reserved_concurrency = limit;
        Ok(StatusCode::NO_CONTENT)
    });
    Ok(edit.await?.1)
}

pub(super) async fn get_reserved(context: Context, target: Target) -> Reply {
    let limit = context.find(&target)?.record.reserved_concurrency;
    let shown = json!({"ReservedConcurrentExecutions": limit});
    Ok(Json(without_nulls(shown)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Provision {
    #[serde(rename = "ProvisionedConcurrentExecutions")]
    instances: std::num::NonZeroU32,
}

pub(super) async fn provision(
    context: Context,
    target: Target,
    Input(new): Input<Provision>,
) -> Reply<(StatusCode, Json<Value>)> {
    let wanted = Provisioned {
        instances: new.instances.get(),
        modified: Timestamp::now(),
    };
    let edit = context.edit(&target, move |record, qualifier| {
        Ok(record.provisioned.insert(qualifier.to_owned(), wanted))
    });
    let (entry, _) = edit.await?;
    let shown = show(&entry, target.qualifier_or_latest(), &wanted);
    Ok((StatusCode::ACCEPTED, Json(shown)))
}

pub(super) async fn unprovision(context: Context, target: Target) -> Reply<StatusCode> {
    let edit = context.edit(&target, |record, qualifier| {
        Ok(record.provisioned.remove(qualifier))
    });
    edit.await.map(|_| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub(super) struct Scope {
    #[serde(rename = "List")]
    list: Option<String>,
}

pub(super) async fn get_or_list(
    context: Context,
    target: Target,
    Parameters(scope): Parameters<Scope>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let entry = context.find(&target)?;
    let (all, qualifier) = (&entry.record.provisioned, target.qualifier_or_latest());
    if scope.list.is_some() {
        return paging.page("ProvisionedConcurrencyConfigs", all, |qualifier, it| {
            show(&entry, qualifier, it)
        });
    }
    let wanted = all.get(qualifier).ok_or_else(|| {
        let message = "No Provisioned Concurrency Config found for this function";
        let kind = "ProvisionedConcurrencyConfigNotFoundException";
        ApiError::new(StatusCode::NOT_FOUND, kind, message)
    })?;
    Ok(Json(show(&entry, qualifier, wanted)))
}

fn show(entry: &FunctionEntry, qualifier: &str, wanted: &Provisioned) -> Value {
    let id = entry.record.resolve(Some(qualifier)).ok();
    let pool = id.and_then(|id| entry.pools.get(&id));
    let running = pool.map_or(0, |pool| pool.running().min(wanted.instances as usize));
    let version = id.and_then(|id| entry.record.version(id).ok());
    let (status, reason) = match version.map(|version| &version.state) {
        Some(catalog::State::Failed(failure)) => ("FAILED", Some(&failure.reason)),
        _ if running < wanted.instances as usize => ("IN_PROGRESS", None),
        _ => ("READY", None),
    };
    without_nulls(json!({
        "FunctionArn": entry.record.arn(Some(qualifier)),
        "RequestedProvisionedConcurrentExecutions": wanted.instances,
        "AvailableProvisionedConcurrentExecutions": running,
        "AllocatedProvisionedConcurrentExecutions": running,
        "Status": status,
        "StatusReason": reason,
        "LastModified": lambda_time(wanted.modified),
    }))
}
