//! EventInvokeConfig: the retries, the age and the destinations of a function's asynchronous events.

use axum::Json;
use axum::http::StatusCode;
use fcfaas_model::Result;
use fcfaas_model::catalog::{Destination, EventConfig, FunctionRecord, LATEST, Target};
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
    destination_config: Destinations,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Destinations {
    on_success: Option<Place>,
    on_failure: Option<Place>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Place {
    destination: Option<String>,
}

impl Fields {
    /// `own` is the function's name and qualifier.
    fn over(&self, old: EventConfig, own: (&str, &str)) -> Result<EventConfig, Rejected> {
        let choose = |given: &Option<Place>, old| {
            let Some(place) = given else { return Ok(old) };
            let arn = place.destination.as_deref().filter(|it| !it.is_empty());
            let destination = arn.map(Destination::parse).transpose()?;
            let function = destination.as_ref().and_then(Destination::function);
            fcfaas_model::require!(
                function.is_none_or(|it| (it.name, it.qualifier.unwrap_or(LATEST)) != own),
                "a function cannot be its own destination"
            );
            Ok::<_, Rejected>(destination)
        };
        let retries = self.maximum_retry_attempts;
        let age = self.maximum_event_age_in_seconds;
        retries.map_or(Ok(()), |it| in_range("MaximumRetryAttempts", it, 0..=2))?;
        age.map_or(Ok(()), |it| {
            in_range("MaximumEventAgeInSeconds", it, 60..=21_600)
        })?;
        Ok(EventConfig {
            retries: retries.or(old.retries),
            max_age_seconds: age.or(old.max_age_seconds),
            on_success: choose(&self.destination_config.on_success, old.on_success)?,
            on_failure: choose(&self.destination_config.on_failure, old.on_failure)?,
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
        let config = fields.over(old(record, qualifier)?, (&record.name.short, qualifier))?;
        let shown = show(record, qualifier, &config);
        record.event_configs.insert(qualifier.to_owned(), config);
        Ok(shown)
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
    config.cloned().ok_or_else(missing)
}

fn show(record: &FunctionRecord, qualifier: &str, config: &EventConfig) -> Value {
    let place = |it: &Option<Destination>| without_nulls(json!({"Destination": it}));
    without_nulls(json!({
        "FunctionArn": record.arn(Some(qualifier)),
        "LastModified": config.modified.as_duration().as_secs_f64(),
        "MaximumRetryAttempts": config.retries,
        "MaximumEventAgeInSeconds": config.max_age_seconds,
        "DestinationConfig": {"OnSuccess": place(&config.on_success), "OnFailure": place(&config.on_failure)},
    }))
}
