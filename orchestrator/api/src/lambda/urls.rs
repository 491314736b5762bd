use axum::Json;
use axum::http::StatusCode;
use fcfaas_model::catalog::{
    AuthType, Cors, FunctionRecord, InvokeMode, LATEST, Target, UrlConfig, new_id,
};
use fcfaas_model::ensure;
use fcfaas_model::error::{Conflict, NotFound, Rejected};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Paging;
use super::{Reply, without_nulls};
use crate::extract::{Caller, Input, Parameters};
use crate::{Context, url};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Fields {
    auth_type: Option<AuthType>,
    invoke_mode: Option<InvokeMode>,
    cors: Option<Cors>,
}

impl Fields {
    fn over(self, old: UrlConfig) -> UrlConfig {
        UrlConfig {
            auth_type: self.auth_type.unwrap_or(old.auth_type),
            invoke_mode: self.invoke_mode.unwrap_or(old.invoke_mode),
            cors: self
                .cors
                .or(old.cors)
                .filter(|cors| *cors != Cors::default()),
            modified: Timestamp::now(),
            ..old
        }
    }
}

pub(super) async fn create(
    context: Context,
    caller: Caller,
    target: Target,
    Input(fields): Input<Fields>,
) -> Reply<(StatusCode, Json<Value>)> {
    let edit = context.edit(&target, move |record, qualifier| {
        let arn = record.arn(Some(qualifier));
        ensure!(
            !record.urls.contains_key(qualifier),
            Conflict(format!("{arn} already has a function URL"))
        );
        let config = UrlConfig {
            id: new_id().replace('-', ""),
            auth_type: fields
                .auth_type
                .ok_or(Rejected::because("AuthType is missing"))?,
            invoke_mode: InvokeMode::default(),
            cors: None,
            created: Timestamp::now(),
            modified: Timestamp::now(),
        };
        Ok(set(record, qualifier, fields.over(config), &caller))
    });
    Ok((StatusCode::CREATED, Json(edit.await?.1)))
}

pub(super) async fn update(
    context: Context,
    caller: Caller,
    target: Target,
    Input(fields): Input<Fields>,
) -> Reply {
    let edit = context.edit(&target, move |record, qualifier| {
        let config = fields.over(find(record, qualifier)?.clone());
        Ok(set(record, qualifier, config, &caller))
    });
    Ok(Json(edit.await?.1))
}

pub(super) async fn get(context: Context, caller: Caller, target: Target) -> Reply {
    let (record, qualifier) = (&context.find(&target)?.record, target.qualifier_or_latest());
    let config = find(record, qualifier)?;
    Ok(Json(show(record, qualifier, config, &caller)))
}

pub(super) async fn list(
    context: Context,
    caller: Caller,
    target: Target,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let record = &context.find(&target)?.record;
    paging.page("FunctionUrlConfigs", &record.urls, |qualifier, it| {
        show(record, qualifier, it, &caller)
    })
}

pub(super) async fn delete(context: Context, target: Target) -> Reply<StatusCode> {
    let edit = context.edit(&target, |record, qualifier| {
        find(record, qualifier)?;
        Ok(record.urls.remove(qualifier))
    });
    edit.await.map(|_| StatusCode::NO_CONTENT)
}

fn set(record: &mut FunctionRecord, qualifier: &str, config: UrlConfig, caller: &Caller) -> Value {
    let shown = show(record, qualifier, &config, caller);
    record.urls.insert(qualifier.to_owned(), config);
    shown
}

fn find<'a>(record: &'a FunctionRecord, qualifier: &str) -> Result<&'a UrlConfig, NotFound> {
    let arn = record.arn(Some(qualifier));
    let missing = || NotFound(format!("{arn} has no function URL"));
    record.urls.get(qualifier).ok_or_else(missing)
}

fn show(record: &FunctionRecord, qualifier: &str, config: &UrlConfig, caller: &Caller) -> Value {
    without_nulls(json!({
        "FunctionUrl": url::of(&config.id, &caller.endpoint),
        "FunctionArn": record.arn(Some(qualifier).filter(|it| *it != LATEST)),
        "AuthType": config.auth_type,
        "InvokeMode": config.invoke_mode,
        "Cors": config.cors,
        "CreationTime": config.created,
        "LastModifiedTime": config.modified,
    }))
}
