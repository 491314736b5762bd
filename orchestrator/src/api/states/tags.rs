use fcfaas_model::catalog::WorkflowRecord;
use fcfaas_model::catalog::tags::{self, MAX_TAGS, Tags};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::StatesError;
use super::{Answer, Reply, arn};
use crate::api::extract::Caller;
use crate::api::{Context, detached};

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
    let entry = arn::machine(&context, &caller.principal, &asked.resource_arn);
    let tags = entry.map_err(as_of_a_resource)?.record.tags.clone();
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
    if record.tags.len() > MAX_TAGS {
        let message = format!("a state machine can have at most {MAX_TAGS} tags");
        return Err(StatesError::new("TooManyTags", message));
    }
    tags::apply_to_workflow(&old, record).map_err(StatesError::invalid)
}

async fn retag(
    context: Context,
    caller: Caller,
    arn: String,
    edit: impl FnOnce(&mut Tags) + Send + 'static,
) -> Reply {
    let name = arn::machine_name(&context, &caller.principal, &arn)?;
    let revise = move |present: Option<WorkflowRecord>| -> Result<_, StatesError> {
        let mut record = present.ok_or_else(|| as_of_a_resource(arn::no_machine(&arn)))?;
        change(&mut record, edit)?;
        Ok(record)
    };
    detached(async move { context.deployer.change_workflow(&name, revise).await }).await?;
    Ok(Answer(json!({})))
}

/// The tag operations report a missing state machine as `ResourceNotFound`.
fn as_of_a_resource(fault: StatesError) -> StatesError {
    match fault.kind {
        StatesError::NO_MACHINE => StatesError::new("ResourceNotFound", fault),
        _ => fault,
    }
}
