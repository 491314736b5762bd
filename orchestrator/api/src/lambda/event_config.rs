//! EventInvokeConfig: limits on the retries and the age of a function's asynchronous events.

use axum::Json;
use axum::http::StatusCode;
use fcfaas_model::Result;
use fcfaas_model::catalog::{EventConfig, FunctionRecord, Target};
use fcfaas_model::checks::in_range;
use fcfaas_model::error::{NotFound, Rejected};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Paging;
use super::{Reply, without_nulls};
use crate::Context;
use crate::extract::{Input, Parameters};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Fields {
    maximum_retry_attempts: Option<u32>,
    maximum_event_age_in_seconds: Option<u32>,
    #[serde(default)]
    destination_config: Value,
}

impl Fields {
    fn over(&self, old: EventConfig) -> Result<EventConfig, Rejected> {
        let is_set = |outcome: &str| self.destination_config[outcome]["Destination"].is_string();
        fcfaas_model::require!(
            !is_set("OnSuccess") && !is_set("OnFailure"),
            "fcfaas does not support DestinationConfig; it keeps failed events, which `fcfaas events` lists"
        );
        let retries = self.maximum_retry_attempts;
        let age = self.maximum_event_age_in_seconds;
        retries.map_or(Ok(()), |it| in_range("MaximumRetryAttempts", it, 0..=2))?;
        age.map_or(Ok(()), |it| {
            in_range("MaximumEventAgeInSeconds", it, 60..=21_600)
        })?;
        Ok(EventConfig {
            retries: retries.or(old.retries),
            max_age_seconds: age.or(old.max_age_seconds),
            modified: Timestamp::now(),
        })
    }
}

pub(super) async fn put(context: Context, target: Target, Input(fields): Input<Fields>) -> Reply {
    set(context, target, fields, |_, _| Ok(EventConfig::default())).await
}

pub(super) async fn update(
    context: Context,
    target: Target,
    Input(fields): Input<Fields>,
) -> Reply {
    set(context, target, fields, find).await
}

async fn set(
    context: Context,
    target: Target,
    fields: Fields,
    old: fn(&FunctionRecord, &str) -> Result<EventConfig, NotFound>,
) -> Reply {
    let edit = context.edit(&target, move |record, qualifier| {
        let config = fields.over(old(record, qualifier)?)?;
        record.event_configs.insert(qualifier.to_owned(), config);
        Ok(show(record, qualifier, &config))
    });
    Ok(Json(edit.await?.1))
}

pub(super) async fn get(context: Context, target: Target) -> Reply {
    let (record, qualifier) = (&context.find(&target)?.record, target.qualifier_or_latest());
    Ok(Json(show(record, qualifier, &find(record, qualifier)?)))
}

pub(super) async fn list(
    context: Context,
    target: Target,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let record = &context.find(&target)?.record;
    let configs = &record.event_configs;
    paging.page("FunctionEventInvokeConfigs", configs, |qualifier, it| {
        show(record, qualifier, it)
    })
}

pub(super) async fn delete(context: Context, target: Target) -> Reply<StatusCode> {
    let edit = context.edit(&target, |record, qualifier| {
        find(record, qualifier)?;
        Ok(record.event_configs.remove(qualifier))
    });
    edit.await.map(|_| StatusCode::NO_CONTENT)
}

fn find(record: &FunctionRecord, qualifier: &str) -> Result<EventConfig, NotFound> {
    let config = record.event_configs.get(qualifier);
    let arn = record.arn(Some(qualifier));
    let missing = || NotFound(format!("The function {arn} has no EventInvokeConfig"));
    config.copied().ok_or_else(missing)
}

fn show(record: &FunctionRecord, qualifier: &str, config: &EventConfig) -> Value {
    without_nulls(json!({
        "FunctionArn": record.arn(Some(qualifier)),
        "LastModified": config.modified.as_duration().as_secs_f64(),
        "MaximumRetryAttempts": config.retries,
        "MaximumEventAgeInSeconds": config.max_age_seconds,
        "DestinationConfig": {"OnSuccess": {}, "OnFailure": {}},
    }))
}
