//! Creating, reading, updating and deleting schedules.

use axum::Json;
use axum::extract::Path;
use fcfaas_model::catalog::{DEFAULT_GROUP, Name, ScheduleRecord, schedule_key};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::require;
use fcfaas_triggers::schedules::next_tick;
use serde::Deserialize;
use serde_json::json;

use super::fields::{Fields, State, show, summary};
use crate::extract::{Caller, Input, Parameters};
use crate::lambda::Paging;
use crate::wire::ScheduleInfo;
use crate::{Context, Reply, run_detached};

/// The schedule or group that `principal` means by `NAME` or `NAME+TENANT`.
pub fn locate(principal: &Principal, text: &str) -> Result<Name, Rejected> {
    let (name, tenant) = text.split_once('+').unwrap_or((text, principal.tenant()));
    fcfaas_model::catalog::check_name_of("tenant", tenant)?;
    require!(
        principal.sees(tenant),
        "this caller acts only for the tenant {}",
        principal.tenant()
    );
    Ok(Name::new(name, tenant))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InGroup {
    group_name: Option<String>,
}

impl InGroup {
    fn key(&self, principal: &Principal, text: &str) -> Result<Name, Rejected> {
        let (name, group) = (locate(principal, text)?, self.group_name.as_deref());
        schedule_key(&name.tenant, group.unwrap_or(DEFAULT_GROUP), &name.short)
    }
}

fn read(
    context: &Context,
    caller: Caller,
    text: &str,
    fields: Fields,
) -> Reply<(Name, ScheduleRecord)> {
    let name = locate(&caller.principal, text)?;
    let record = fields.into_record(context, &name, caller.region)?;
    Ok((
        schedule_key(&name.tenant, &record.group, &name.short)?,
        record,
    ))
}

pub async fn create(
    context: Context,
    caller: Caller,
    Path(name): Path<String>,
    Input(fields): Input<Fields>,
) -> Reply {
    let (key, record) = read(&context, caller, &name, fields)?;
    let record = run_detached(async move { context.triggers.schedules.create(&key, record).await });
    Ok(Json(json!({"ScheduleArn": record.await?.arn()})))
}

pub async fn update(
    context: Context,
    caller: Caller,
    Path(name): Path<String>,
    Input(fields): Input<Fields>,
) -> Reply {
    let (key, record) = read(&context, caller, &name, fields)?;
    let record = run_detached(async move { context.triggers.schedules.update(&key, record).await });
    Ok(Json(json!({"ScheduleArn": record.await?.arn()})))
}

pub async fn get(
    context: Context,
    principal: Principal,
    Path(name): Path<String>,
    Parameters(group): Parameters<InGroup>,
) -> Reply {
    let record = context
        .triggers
        .schedules
        .get(&group.key(&principal, &name)?)?;
    Ok(Json(show(&record)))
}

pub async fn delete(
    context: Context,
    principal: Principal,
    Path(name): Path<String>,
    Parameters(group): Parameters<InGroup>,
) -> Reply {
    let key = group.key(&principal, &name)?;
    run_detached(async move { context.triggers.schedules.delete(&key).await }).await?;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Selection {
    schedule_group: Option<String>,
    #[serde(default)]
    name_prefix: String,
    state: Option<State>,
}

pub async fn list(
    context: Context,
    principal: Principal,
    Parameters(wanted): Parameters<Selection>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    if let Some(group) = &wanted.schedule_group {
        context
            .triggers
            .schedules
            .group(principal.tenant(), group)?;
    }
    let all = context.catalogs.schedules.select(|key, record| {
        key.tenant == principal.tenant()
            && wanted.schedule_group.iter().all(|it| *it == record.group)
            && wanted.state.is_none_or(|it| it == State::of(record))
            && record.name.starts_with(&wanted.name_prefix)
    });
    let keyed = all.iter().map(|(key, record)| (&key.short, record));
    paging.page_with(["Schedules", "NextToken"], keyed, |_, it| summary(it))
}

/// fcfaas's own listing, which has what Scheduler's lacks: the next tick, and any problem.
pub async fn overview(context: Context, principal: Principal) -> Reply<Json<Vec<ScheduleInfo>>> {
    let list = fcfaas_vmm::background::blocking(move || {
        let mut statuses = context.triggers.schedules.statuses();
        let all = context
            .catalogs
            .schedules
            .select(|key, _| principal.sees(&key.tenant));
        let describe = |(key, record): (Name, std::sync::Arc<ScheduleRecord>)| ScheduleInfo {
            name: record.name.clone(),
            group: record.group.clone(),
            expression: record.timing.expression.clone(),
            time_zone: record.timing.time_zone.clone(),
            target: record.target.arn.clone(),
            is_enabled: record.is_enabled,
            next_tick: next_tick(&record, jiff::Timestamp::now()).filter(|_| record.is_enabled),
            problem: statuses.remove(&key).and_then(|it| it.problem().cloned()),
            tenant: key.tenant,
        };
        Ok(all.into_iter().map(describe).collect())
    });
    Ok(Json(list.await?))
}
