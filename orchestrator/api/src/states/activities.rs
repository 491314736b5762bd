//! Activities, and the call by which a worker gets a task.

use std::time::Duration;

use fcfaas_model::catalog::{ActivityRecord, Name, check_name_of};
use fcfaas_model::ensure;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::StatesError;
use super::paging::Page;
use super::tags::{self, Tag};
use super::{Answer, Reply, arn, machines, seconds};
use crate::extract::Caller;
use crate::{Context, detached};

/// How long a worker's call waits for a task. AWS waits 60 seconds, which is also how long its
/// clients wait by default.
const LONG_POLL: Duration = Duration::from_secs(55);
const MAX_WORKER_CHARS: usize = 80;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Creation {
    name: String,
    #[serde(default)]
    tags: Vec<Tag>,
    encryption_configuration: Option<Map<String, Value>>,
}

pub async fn create(context: Context, caller: Caller, asked: Creation) -> Reply {
    let name = arn::activity_named(&caller.principal, &asked.name);
    let name = name.map_err(|why| StatesError::new("InvalidName", why))?;
    check_name_of("region", &caller.region).map_err(StatesError::invalid)?;
    machines::refuse_kms(asked.encryption_configuration.as_ref())?;
    let mut new = ActivityRecord {
        region: caller.region.clone(),
        created: Timestamp::now(),
        tags: Default::default(),
    };
    tags::change_activity(&mut new, |tags| tags::extend(tags, asked.tags))?;
    // Repeating a creation succeeds, and changes no tags.
    let unless_there = |present: Option<ActivityRecord>| Reply::Ok(present.unwrap_or(new));
    let key = name.clone();
    let record =
        detached(async move { context.activities.change(&key, unless_there).await }).await?;
    Ok(Answer(summary(&caller, &name, &record)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Named {
    activity_arn: String,
    worker_name: Option<String>,
}

pub async fn describe(context: Context, caller: Caller, asked: Named) -> Reply {
    let (name, record) = arn::activity(&context, &caller.principal, &asked.activity_arn).await?;
    let mut shown = summary(&caller, &name, &record);
    shown["encryptionConfiguration"] = machines::without_kms();
    Ok(Answer(shown))
}

pub async fn delete(context: Context, caller: Caller, asked: Named) -> Reply {
    let name = arn::activity_name(&caller.principal, &asked.activity_arn)?;
    detached(async move { context.activities.delete(&name).await }).await?;
    Ok(Answer(json!({})))
}

pub async fn list(context: Context, caller: Caller, asked: machines::Listing) -> Reply {
    let page = Page::new("activities", asked.max_results, asked.next_token)?;
    let names = context.activities.names(caller.principal.tenant()).await?;
    let (rest, mut found) = (
        names
            .iter()
            .filter(|it| Some(&it.short) > page.after.as_ref()),
        Vec::new(),
    );
    for name in rest.take(page.needs()) {
        let record = context.activities.get(name).await?;
        found.extend(record.map(|it| (name.short.clone(), summary(&caller, name, &it))));
    }
    Ok(page.fill(found, |shown| shown))
}

pub async fn get_task(context: Context, caller: Caller, asked: Named) -> Reply {
    let (name, _) = arn::activity(&context, &caller.principal, &asked.activity_arn).await?;
    ensure!(
        asked
            .worker_name
            .iter()
            .all(|it| it.chars().count() <= MAX_WORKER_CHARS),
        StatesError::invalid(format!(
            "workerName can have at most {MAX_WORKER_CHARS} characters"
        ))
    );
    let task = context
        .executions
        .take_task(&name, asked.worker_name, LONG_POLL)
        .await?;
    let (token, input) = task.map(|it| (it.token, it.input)).unzip();
    Ok(Answer(json!({"taskToken": token, "input": input})))
}

fn summary(caller: &Caller, name: &Name, record: &ActivityRecord) -> Value {
    json!({
        "activityArn": arn::of_activity(&caller.principal, name, record),
        "name": name.short,
        "creationDate": seconds(record.created),
    })
}
