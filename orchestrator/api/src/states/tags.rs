//! The tags of state machines and activities.

use fcfaas_model::catalog::tags::{self, MAX_TAGS, Tags};
use fcfaas_model::catalog::{ActivityRecord, StatesArn, WorkflowRecord};
use fcfaas_model::ensure;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::StatesError;
use super::{Answer, Reply, arn};
use crate::extract::Caller;
use crate::{Context, detached};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Resource {
    resource_arn: String,
}

pub async fn list(context: Context, caller: Caller, asked: Resource) -> Reply {
    let (principal, arn) = (&caller.principal, &asked.resource_arn);
    let tags = match is_activity(arn) {
        true => arn::activity(&context, principal, arn)
            .await
            .map(|(_, it)| it.tags),
        false => arn::machine(&context, principal, arn).map(|(it, _)| it.record.tags.clone()),
    };
    let tags = tags.map_err(StatesError::of_resource)?;
    let tags = tags.into_iter().map(|(key, value)| Tag { key, value });
    Ok(Answer(json!({"tags": Vec::from_iter(tags)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Added {
    resource_arn: String,
    tags: Vec<Tag>,
}

pub async fn add(context: Context, caller: Caller, asked: Added) -> Reply {
    let edit = |tags: &mut Tags| extend(tags, asked.tags);
    retag(context, caller, asked.resource_arn, edit).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Removed {
    resource_arn: String,
    tag_keys: Vec<String>,
}

pub async fn remove(context: Context, caller: Caller, asked: Removed) -> Reply {
    let edit = move |tags: &mut Tags| tags.retain(|key, _| !asked.tag_keys.contains(key));
    retag(context, caller, asked.resource_arn, edit).await
}

pub fn extend(tags: &mut Tags, added: Vec<Tag>) {
    tags.extend(added.into_iter().map(|tag| (tag.key, tag.value)));
}

/// Edits a record's tags, and updates the settings that the tags control.
pub fn change(record: &mut WorkflowRecord, edit: impl FnOnce(&mut Tags)) -> Reply<()> {
    let old = record.tags.clone();
    edit(&mut record.tags);
    check_count(&record.tags)?;
    tags::apply_to_workflow(&old, record).map_err(StatesError::invalid)
}

pub fn change_activity(record: &mut ActivityRecord, edit: impl FnOnce(&mut Tags)) -> Reply<()> {
    edit(&mut record.tags);
    check_count(&record.tags)?;
    let mut all = record.tags.iter();
    all.try_for_each(|(key, value)| tags::check_lengths(key, value))
        .map_err(StatesError::invalid)
}

fn check_count(tags: &Tags) -> Reply<()> {
    let message = format!("a resource can have at most {MAX_TAGS} tags");
    ensure!(
        tags.len() <= MAX_TAGS,
        StatesError::new("TooManyTags", message)
    );
    Ok(())
}

fn is_activity(arn: &str) -> bool {
    StatesArn::parse(arn).is_some_and(|it| it.kind == "activity")
}

async fn retag(
    context: Context,
    caller: Caller,
    arn: String,
    edit: impl FnOnce(&mut Tags) + Send + 'static,
) -> Reply {
    if is_activity(&arn) {
        let name = arn::activity_name(&caller.principal, &arn)?;
        let revise = move |present: Option<ActivityRecord>| {
            let mut record = present.ok_or_else(|| arn::no_activity(&arn).of_resource())?;
            change_activity(&mut record, edit).map(|()| record)
        };
        detached(async move { context.activities.change(&name, revise).await }).await?;
        return Ok(Answer(json!({})));
    }
    let name = arn::machine_name(&context, &caller.principal, &arn)?;
    let revise = move |present: Option<WorkflowRecord>| -> Result<_, StatesError> {
        let mut record = present.ok_or_else(|| arn::no_machine(&arn).of_resource())?;
        change(&mut record, edit)?;
        Ok(record)
    };
    detached(async move { context.deployer.change_workflow(&name, revise).await }).await?;
    Ok(Answer(json!({})))
}
