use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use fcfaas_model::catalog::{Alias, FunctionRecord, Target, VersionId, new_id};
use fcfaas_model::error::{Conflict, NotFound, Outdated, Rejected};
use fcfaas_model::{Result, ensure, require};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Paging;
use super::{Reply, without_nulls};
use crate::Context;
use crate::extract::{Input, Parameters};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Fields {
    #[serde(default)]
    name: String,
    function_version: Option<VersionId>,
    description: Option<String>,
    routing_config: Option<Routing>,
    revision_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Routing {
    #[serde(default)]
    additional_version_weights: BTreeMap<VersionId, f64>,
}

impl Fields {
    fn over(self, old: Option<&Alias>) -> Result<Alias, Rejected> {
        let canary = match self.routing_config.map(|it| it.additional_version_weights) {
            Some(weights) => {
                require!(
                    weights.len() <= 1,
                    "an alias can have one additional version"
                );
                weights.into_iter().next()
            }
            None => old.and_then(|old| old.canary),
        };
        let version = self.function_version.or(old.map(|old| old.version));
        Ok(Alias {
            revision: new_id(),
            description: (self.description.or(old.map(|old| old.description.clone())))
                .unwrap_or_default(),
            version: version.ok_or_else(|| Rejected::because("FunctionVersion is missing"))?,
            canary,
        })
    }
}

pub(super) async fn create(
    context: Context,
    target: Target,
    Input(fields): Input<Fields>,
) -> Reply<(StatusCode, Json<Value>)> {
    let edit = context.edit(&target, |record, _| {
        let name = fields.name.clone();
        ensure!(
            !record.aliases.contains_key(&name),
            Conflict(format!("Alias already exists: {}", record.arn(Some(&name))))
        );
        record.put_alias(&name, fields.over(None)?)?;
        Ok(show(record, &name, find(record, &name)?))
    });
    Ok((StatusCode::CREATED, Json(edit.await?.1)))
}

pub(super) async fn update(
    context: Context,
    target: Target,
    Path((_, name)): Path<(String, String)>,
    Input(fields): Input<Fields>,
) -> Reply {
    let edit = context.edit(&target, move |record, _| {
        let old = find(record, &name)?;
        Outdated::check(fields.revision_id.as_deref(), &old.revision)?;
        record.put_alias(&name, fields.over(Some(old))?)?;
        Ok(show(record, &name, find(record, &name)?))
    });
    Ok(Json(edit.await?.1))
}

pub(super) async fn get(
    context: Context,
    target: Target,
    Path((_, name)): Path<(String, String)>,
) -> Reply {
    let record = &context.find(&target)?.record;
    Ok(Json(show(record, &name, find(record, &name)?)))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Filter {
    function_version: Option<VersionId>,
}

pub(super) async fn list(
    context: Context,
    target: Target,
    Parameters(paging): Parameters<Paging>,
    Parameters(filter): Parameters<Filter>,
) -> Reply {
    let record = &context.find(&target)?.record;
    let is_wanted = |alias: &Alias| filter.function_version.is_none_or(|id| alias.names(id));
    let aliases = record.aliases.iter().filter(|(_, alias)| is_wanted(alias));
    paging.page("Aliases", aliases, |name, alias| show(record, name, alias))
}

pub(super) async fn delete(
    context: Context,
    target: Target,
    Path((_, name)): Path<(String, String)>,
) -> Reply<StatusCode> {
    let edit = context.edit(&target, move |record, _| {
        record.delete_alias(&name);
        Ok(StatusCode::NO_CONTENT)
    });
    Ok(edit.await?.1)
}

fn find<'a>(record: &'a FunctionRecord, name: &str) -> Result<&'a Alias, NotFound> {
    let missing = || NotFound(format!("Alias not found: {}", record.arn(Some(name))));
    record.aliases.get(name).ok_or_else(missing)
}

fn show(record: &FunctionRecord, name: &str, alias: &Alias) -> Value {
    let routing = |(id, share): (VersionId, f64)| json!({"AdditionalVersionWeights": {id: share}});
    without_nulls(json!({
        "AliasArn": record.arn(Some(name)),
        "Name": name,
        "FunctionVersion": alias.version,
        "Description": alias.description,
        "RoutingConfig": alias.canary.map(routing),
        "RevisionId": alias.revision,
    }))
}
