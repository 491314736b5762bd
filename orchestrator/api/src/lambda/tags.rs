//! Tags of functions and mappings. A tag change that alters a function's setting runs init again before the call returns.

use axum::Json;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use fcfaas_model::catalog::tags::{self, NETWORK, Tags};
use fcfaas_model::catalog::{FunctionRecord, MappingRecord, Name, Target};
use fcfaas_model::error::Conflict;
use fcfaas_model::principal::Principal;
use fcfaas_model::{ensure, require};
use serde::Deserialize;
use serde_json::json;

use super::Reply;
use super::functions::unqualified;
use super::mappings;
use crate::error::ApiError;
use crate::extract::{Input, Parameters};
use crate::{Context, run_detached};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Added {
    tags: Tags,
}

/// What the ARN in the path names.
pub(super) enum Resource {
    Function(Target),
    Mapping(Name, Tags),
}

impl FromRequestParts<Context> for Resource {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Reply<Self> {
        let path = Path::<String>::from_request_parts(parts, context).await;
        let Path(arn) = path.map_err(ApiError::invalid_parameter)?;
        let Some((_, uuid)) = arn.split_once(mappings::ARN_MARK) else {
            return Target::from_request_parts(parts, context)
                .await
                .map(Self::Function);
        };
        let principal = Principal::from_request_parts(parts, context).await?;
        let (key, record) = context.triggers.mappings.find(&principal, uuid)?;
        Ok(Self::Mapping(key, record.tags.clone()))
    }
}

pub(super) async fn list(context: Context, resource: Resource) -> Reply {
    let tags = match resource {
        Resource::Function(target) => context.find(&target)?.record.tags.clone(),
        Resource::Mapping(_, tags) => tags,
    };
    Ok(Json(json!({"Tags": tags})))
}

pub(super) async fn add(
    context: Context,
    resource: Resource,
    Input(added): Input<Added>,
) -> Reply<StatusCode> {
    change(context, resource, move |tags| {
        tags.extend(added.tags.clone())
    })
    .await
}

pub(super) async fn remove(
    context: Context,
    resource: Resource,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Reply<StatusCode> {
    let named = pairs.into_iter().filter(|(name, _)| name == "tagKeys");
    let keys: Vec<_> = named.map(|(_, key)| key).collect();
    let edit = move |tags: &mut Tags| tags.retain(|key, _| !keys.contains(key));
    change(context, resource, edit).await
}

async fn change(
    Context { daemon, .. }: Context,
    resource: Resource,
    edit: impl Fn(&mut Tags) + Send + Sync + 'static,
) -> Reply<StatusCode> {
    let name = match resource {
        Resource::Function(target) => unqualified(target)?,
        Resource::Mapping(key, _) => {
            let retag = move |record: &mut MappingRecord| {
                edit(&mut record.tags);
                Ok(())
            };
            run_detached(async move { daemon.triggers.mappings.change(&key, retag).await }).await?;
            return Ok(StatusCode::NO_CONTENT);
        }
    };
    // Edits the record's tags, and returns the settings that the new tags ask for.
    let retag = move |record: &mut FunctionRecord| {
        let (old, mut settings) = (record.tags.clone(), record.newest().settings.clone());
        edit(&mut record.tags);
        let loses_rules = old.contains_key(NETWORK) && !record.tags.contains_key(NETWORK);
        require!(
            !loses_rules || !record.newest().is_in_vpc(),
            "without {NETWORK} the function could reach the internet; remove its VpcConfig first"
        );
        tags::apply(&old, &record.tags, &mut settings)?;
        Ok::<_, fcfaas_model::Error>(settings)
    };
    let overtaken = || Conflict("the function changed meanwhile; try again".to_owned());
    run_detached(async move {
        let mut record = daemon.registry.function(&name)?.record.clone();
        if retag(&mut record)? == record.newest().settings {
            let change = daemon.deployer.change(&name, |record| {
                ensure!(retag(record)? == record.newest().settings, overtaken());
                Ok(())
            });
            return change.await.map(drop);
        }
        let mut record = daemon.deployer.settled(&name).await?.record.clone();
        let mut version = record.latest.revised();
        version.settings = retag(&mut record)?;
        let deploy = daemon.deployer.deploy(&name, version, None, |current, _| {
            let mut current = current?;
            ensure!(
                current.newest().revision == record.latest.revision,
                overtaken()
            );
            retag(&mut current)?;
            Ok(current)
        });
        deploy.await.map(drop)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}
