//! Tags of functions. A tag change that alters a setting runs init again before the call returns.

use axum::Json;
use axum::http::StatusCode;
use fcfaas_model::catalog::tags::{self, Tags};
use fcfaas_model::catalog::{FunctionRecord, Target};
use fcfaas_model::ensure;
use fcfaas_model::error::Conflict;
use serde::Deserialize;
use serde_json::json;

use super::Reply;
use super::functions::unqualified;
use crate::extract::{Input, Parameters};
use crate::{Context, run_detached};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Added {
    tags: Tags,
}

pub(super) async fn list(context: Context, target: Target) -> Reply {
    Ok(Json(json!({"Tags": context.find(&target)?.record.tags})))
}

pub(super) async fn add(
    context: Context,
    target: Target,
    Input(added): Input<Added>,
) -> Reply<StatusCode> {
    change(context, target, move |tags| tags.extend(added.tags.clone())).await
}

pub(super) async fn remove(
    context: Context,
    target: Target,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Reply<StatusCode> {
    let named = pairs.into_iter().filter(|(name, _)| name == "tagKeys");
    let keys: Vec<_> = named.map(|(_, key)| key).collect();
    let edit = move |tags: &mut Tags| tags.retain(|key, _| !keys.contains(key));
    change(context, target, edit).await
}

async fn change(
    Context { daemon, .. }: Context,
    target: Target,
    edit: impl Fn(&mut Tags) + Send + Sync + 'static,
) -> Reply<StatusCode> {
    let name = unqualified(target)?;
    // Edits the record's tags, and returns the settings that the new tags ask for.
    let retag = move |record: &mut FunctionRecord| {
        let (old, mut settings) = (record.tags.clone(), record.newest().settings.clone());
        edit(&mut record.tags);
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
