//! A function's recursion and runtime-management settings.

use axum::Json;
use fcfaas_model::catalog::{FunctionRecord, Target};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Reply;
use super::functions::unqualified;
use crate::Context;
use crate::error::ApiError;
use crate::extract::Input;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Recursion {
    recursive_loop: Loop,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Loop {
    Allow,
    Terminate,
}

pub(super) async fn get_recursion(context: Context, target: Target) -> Reply<Json<Recursion>> {
    let recursive_loop = match context.find(&target)?.record.allows_recursion {
        true => Loop::Allow,
        false => Loop::Terminate,
    };
    Ok(Json(Recursion { recursive_loop }))
}

pub(super) async fn put_recursion(
    context: Context,
    target: Target,
    Input(wanted): Input<Recursion>,
) -> Reply<Json<Recursion>> {
    unqualified(target.clone())?;
    let edit = context.edit(&target, move |record, _| {
        record.allows_recursion = wanted.recursive_loop == Loop::Allow;
        Ok(Json(wanted))
    });
    Ok(edit.await?.1)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Updates {
    update_runtime_on: When,
    runtime_version_arn: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum When {
    Auto,
    FunctionUpdate,
    Manual,
}

pub(super) async fn get_updates(context: Context, target: Target) -> Reply {
    Ok(show_updates(&context.find(&target)?.record, &target))
}

pub(super) async fn put_updates(
    context: Context,
    target: Target,
    Input(wanted): Input<Updates>,
) -> Reply {
    let is_pinned = wanted.runtime_version_arn.is_some_and(|it| !it.is_empty());
    if is_pinned || wanted.update_runtime_on == When::Manual {
        return Err(ApiError::invalid_parameter(
            "fcfaas does not support RuntimeVersionArn, as it has none of AWS's builds; to pin a \
             runtime, deploy a container image",
        ));
    }
    let edit = context.edit(&target, move |record, qualifier| {
        let qualifiers = &mut record.updates_runtime_with_function;
        Ok(match wanted.update_runtime_on {
            When::FunctionUpdate => qualifiers.insert(qualifier.to_owned()),
            _ => qualifiers.remove(qualifier),
        })
    });
    Ok(show_updates(&edit.await?.0.record, &target))
}

fn show_updates(record: &FunctionRecord, target: &Target) -> Json<Value> {
    let when = match (record.updates_runtime_with_function).contains(target.qualifier_or_latest()) {
        true => When::FunctionUpdate,
        false => When::Auto,
    };
    let arn = record.arn(target.qualifier.as_deref());
    Json(json!({"UpdateRuntimeOn": when, "FunctionArn": arn}))
}
