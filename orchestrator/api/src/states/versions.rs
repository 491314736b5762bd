//! A state machine's versions and aliases.

use fcfaas_model::catalog::{Name, WorkflowAlias, WorkflowRecord};
use fcfaas_model::{Error, ErrorKind, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::error::StatesError;
use super::paging::Page;
use super::{Answer, Reply, arn, seconds};
use crate::extract::Caller;
use crate::{Context, detached};

const MAX_ALIAS_CHARS: usize = 80;

/// Edits the record of a state machine, which must exist, and returns the new record.
async fn change(
    context: Context,
    name: Name,
    edit: impl FnOnce(&mut WorkflowRecord) -> Reply<()> + Send + 'static,
) -> Reply<WorkflowRecord> {
    let missing = arn::no_machine(&name.short);
    let revise = move |present: Option<WorkflowRecord>| {
        let mut record = present.ok_or(missing)?;
        edit(&mut record).map(|()| record)
    };
    let changed = detached(async move { context.deployer.change_workflow(&name, revise).await });
    Ok(changed.await?.record.clone())
}

/// The ARN of the version that has the state machine's present revision.
pub fn latest_arn(caller: &Caller, record: &WorkflowRecord) -> Option<String> {
    let number = record.published.number_of(&record.revision)?;
    Some(arn::qualified(&caller.principal, record, number))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Publication {
    state_machine_arn: String,
    revision_id: Option<String>,
    description: Option<String>,
}

pub async fn publish(context: Context, caller: Caller, asked: Publication) -> Reply {
    let name = arn::machine_name(&context, &caller.principal, &asked.state_machine_arn)?;
    let record = change(context, name, move |record| {
        // AWS calls the revision of a state machine that was never updated INITIAL.
        let is_current = |it: &String| {
            *it == record.revision || it == "INITIAL" && record.updated == record.created
        };
        let outdated = StatesError::new("ConflictException", "the revisionId is not the latest");
        ensure!(asked.revision_id.as_ref().is_none_or(is_current), outdated);
        Ok(record.publish(asked.description)?)
    });
    let record = record.await?;
    let version = record
        .published
        .versions
        .values()
        .find(|it| it.revision == record.revision);
    Ok(Answer(json!({
        "stateMachineVersionArn": latest_arn(&caller, &record),
        "creationDate": version.map(|it| seconds(it.created)),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listing {
    state_machine_arn: String,
    max_results: Option<usize>,
    next_token: Option<String>,
}

/// As on AWS, a state machine that does not exist has an empty list.
pub async fn list(context: Context, caller: Caller, asked: Listing) -> Reply {
    let name = arn::machine_name(&context, &caller.principal, &asked.state_machine_arn)?;
    let page = Page::new("stateMachineVersions", asked.max_results, asked.next_token)?;
    let before = page.after.as_deref().map_or(Ok(u32::MAX), str::parse);
    let before = before.map_err(|_| Page::invalid_token())?;
    let Ok(entry) = context.registry.workflow(&name) else {
        return Ok(page.of(Vec::new(), false));
    };
    let versions = entry.record.published.versions.range(..before).rev();
    Ok(page.fill(
        versions.map(|it| (it.0.to_string(), it)),
        |(number, version)| {
            json!({
                "stateMachineVersionArn": arn::qualified(&caller.principal, &entry.record, number),
                "creationDate": seconds(version.created),
            })
        },
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Version {
    state_machine_version_arn: String,
}

pub async fn delete(context: Context, caller: Caller, asked: Version) -> Reply {
    let (name, number) = arn::version(
        &context,
        &caller.principal,
        &asked.state_machine_version_arn,
    )?;
    match change(context, name, move |record| {
        Ok(record.published.remove(number)?)
    })
    .await
    {
        Err(error) if error.kind != StatesError::NO_MACHINE => Err(error),
        _ => Ok(Answer(json!({}))),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Route {
    state_machine_version_arn: String,
    weight: u32,
}

/// The state machine whose versions `routes` name, and their numbers with their weights.
fn resolve(context: &Context, caller: &Caller, routes: &[Route]) -> Reply<(Name, Vec<(u32, u32)>)> {
    let (mut names, mut numbered) = (Vec::new(), Vec::new());
    for route in routes {
        let (name, number) =
            arn::version(context, &caller.principal, &route.state_machine_version_arn)?;
        names.push(name);
        numbered.push((number, route.weight));
    }
    names.dedup();
    let message = "routingConfiguration must name one or two versions of one state machine";
    let [name] = names
        .try_into()
        .map_err(|_| StatesError::invalid(message))?;
    Ok((name, numbered))
}

fn put_alias(record: &mut WorkflowRecord, name: &str, alias: WorkflowAlias) -> Reply<()> {
    let explain = |error: Error| match error.kind {
        ErrorKind::NotFound => StatesError::new("ResourceNotFound", error),
        _ => error.into(),
    };
    record.published.put_alias(name, alias).map_err(explain)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NewAlias {
    name: String,
    description: Option<String>,
    routing_configuration: Vec<Route>,
}

pub async fn create_alias(context: Context, caller: Caller, asked: NewAlias) -> Reply {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_name = asked.name.len() <= MAX_ALIAS_CHARS
        && asked.name.chars().all(is_plain)
        && !asked.name.chars().all(|it| it.is_ascii_digit());
    let rule = format!(
        "an alias's name has at most {MAX_ALIAS_CHARS} letters, digits, -, _ and dots, and is no number"
    );
    ensure!(is_name, StatesError::new("InvalidName", rule));
    let (machine, routes) = resolve(&context, &caller, &asked.routing_configuration)?;
    let (name, now) = (asked.name.clone(), Timestamp::now());
    let new = WorkflowAlias {
        description: asked.description,
        created: now,
        updated: now,
        routes,
    };
    let record = change(context, machine, move |record| {
        match record.published.aliases.get(&name) {
            None => put_alias(record, &name, new),
            Some(it) if (&it.routes, &it.description) == (&new.routes, &new.description) => Ok(()),
            Some(_) => Err(StatesError::new(
                "ConflictException",
                "an alias of this name has other settings",
            )),
        }
    });
    let record = record.await.map_err(StatesError::of_resource)?;
    Ok(Answer(json!({
        "stateMachineAliasArn": arn::qualified(&caller.principal, &record, &asked.name),
        "creationDate": record.published.aliases.get(&asked.name).map(|it| seconds(it.created)),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AliasUpdate {
    state_machine_alias_arn: String,
    description: Option<String>,
    routing_configuration: Option<Vec<Route>>,
}

pub async fn update_alias(context: Context, caller: Caller, asked: AliasUpdate) -> Reply {
    let (machine, name) = arn::alias(&context, &caller.principal, &asked.state_machine_alias_arn)?;
    let routes = asked
        .routing_configuration
        .map(|it| resolve(&context, &caller, &it));
    let (owner, routes) = routes.transpose()?.unzip();
    ensure!(
        owner.map_or(asked.description.is_some(), |it| it == machine),
        StatesError::invalid(
            "give a description, or routes to versions of the alias's own state machine"
        )
    );
    let updated = Timestamp::now();
    let changed = change(context, machine, move |record| {
        let old = record.published.aliases.get(&name).cloned();
        let old = old.ok_or_else(|| no_alias(&asked.state_machine_alias_arn))?;
        let new = WorkflowAlias {
            routes: routes.unwrap_or(old.routes),
            description: asked.description.or(old.description),
            created: old.created,
            updated,
        };
        put_alias(record, &name, new)
    });
    changed.await.map_err(StatesError::of_resource)?;
    Ok(Answer(json!({"updateDate": seconds(updated)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Alias {
    state_machine_alias_arn: String,
}

pub async fn describe_alias(context: Context, caller: Caller, asked: Alias) -> Reply {
    let (machine, name) = arn::alias(&context, &caller.principal, &asked.state_machine_alias_arn)?;
    let missing = || no_alias(&asked.state_machine_alias_arn);
    let record = &context
        .registry
        .workflow(&machine)
        .map_err(|_| missing())?
        .record;
    let alias = record.published.aliases.get(&name).ok_or_else(missing)?;
    let route = |&(number, weight): &(u32, u32)| {
        let version = arn::qualified(&caller.principal, record, number);
        json!({"stateMachineVersionArn": version, "weight": weight})
    };
    Ok(Answer(json!({
        "stateMachineAliasArn": arn::qualified(&caller.principal, record, &name),
        "name": name,
        "description": alias.description,
        "routingConfiguration": Vec::from_iter(alias.routes.iter().map(route)),
        "creationDate": seconds(alias.created),
        "updateDate": seconds(alias.updated),
    })))
}

pub async fn delete_alias(context: Context, caller: Caller, asked: Alias) -> Reply {
    let (machine, name) = arn::alias(&context, &caller.principal, &asked.state_machine_alias_arn)?;
    let remove = move |record: &mut WorkflowRecord| {
        record.published.aliases.remove(&name);
        Ok(())
    };
    match change(context, machine, remove).await {
        Err(error) if error.kind != StatesError::NO_MACHINE => Err(error),
        _ => Ok(Answer(json!({}))),
    }
}

/// For the ARN of a version, it lists the aliases that route to that version.
pub async fn list_aliases(context: Context, caller: Caller, asked: Listing) -> Reply {
    let (entry, version) = arn::machine(&context, &caller.principal, &asked.state_machine_arn)?;
    let page = Page::new("stateMachineAliases", asked.max_results, asked.next_token)?;
    let is_listed = |(name, alias): &(&String, &WorkflowAlias)| {
        let has_route = |version: &str| alias.routes.iter().any(|it| version.parse() == Ok(it.0));
        Some(*name) > page.after.as_ref() && version.is_none_or(has_route)
    };
    let aliases = entry.record.published.aliases.iter().filter(is_listed);
    Ok(
        page.fill(aliases.map(|it| (it.0.clone(), it)), |(name, alias)| {
            json!({
                "stateMachineAliasArn": arn::qualified(&caller.principal, &entry.record, name),
                "creationDate": seconds(alias.created),
            })
        }),
    )
}

fn no_alias(arn: &str) -> StatesError {
    StatesError::new(
        "ResourceNotFound",
        format!("Resource not found: '{arn:.256}'"),
    )
}
