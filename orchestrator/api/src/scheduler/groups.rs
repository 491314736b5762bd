//! Groups of schedules, and their tags.

use axum::Json;
use axum::extract::Path;
use fcfaas_model::catalog::tags::Tags;
use fcfaas_model::catalog::{DEFAULT_GROUP, GroupRecord, Name};
use fcfaas_model::ensure;
use fcfaas_model::error::{Conflict, Rejected};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::schedules::locate;
use crate::extract::{Caller, Input, Parameters};
use crate::lambda::{Paging, epoch_seconds};
use crate::{Context, Reply, run_detached};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub struct Fields {
    #[serde(default)]
    tags: Vec<Tag>,
    #[serde(rename = "ClientToken")]
    _client_token: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

impl Fields {
    fn tags(self) -> Tags {
        self.tags.into_iter().map(|it| (it.key, it.value)).collect()
    }
}

fn find(context: &Context, caller: &Caller, name: &Name) -> Reply<GroupRecord> {
    let stored = context
        .triggers
        .schedules
        .group(&name.tenant, &name.short)?;
    Ok(stored.as_deref().cloned().unwrap_or_else(|| GroupRecord {
        name: DEFAULT_GROUP.to_owned(),
        region: caller.region.clone(),
        tags: Tags::new(),
        created: Timestamp::UNIX_EPOCH,
    }))
}

fn show(group: &GroupRecord) -> Value {
    let time = epoch_seconds(group.created);
    json!({"Arn": group.arn(), "Name": group.name, "State": "ACTIVE", "CreationDate": time, "LastModificationDate": time})
}

pub async fn create(
    context: Context,
    caller: Caller,
    Path(name): Path<String>,
    Input(fields): Input<Fields>,
) -> Reply {
    let Name { short, tenant } = locate(&caller.principal, &name)?;
    let group = GroupRecord {
        name: short.clone(),
        region: caller.region,
        tags: fields.tags(),
        created: Timestamp::now(),
    };
    let make = move |old: Option<GroupRecord>| {
        let exists = Conflict(format!("Schedule group {} already exists", group.name));
        ensure!(old.is_none() && group.name != DEFAULT_GROUP, exists);
        Ok(group.clone())
    };
    let group = run_detached(async move {
        context
            .triggers
            .schedules
            .change_group((&tenant, &short), make)
            .await
    });
    Ok(Json(json!({"ScheduleGroupArn": group.await?.arn()})))
}

pub async fn get(context: Context, caller: Caller, Path(name): Path<String>) -> Reply {
    Ok(Json(show(&find(
        &context,
        &caller,
        &locate(&caller.principal, &name)?,
    )?)))
}

pub async fn delete(context: Context, caller: Caller, Path(name): Path<String>) -> Reply {
    let Name { short, tenant } = locate(&caller.principal, &name)?;
    run_detached(async move {
        context
            .triggers
            .schedules
            .delete_group(&tenant, &short)
            .await
    })
    .await?;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Selection {
    #[serde(default)]
    name_prefix: String,
}

pub async fn list(
    context: Context,
    caller: Caller,
    Parameters(wanted): Parameters<Selection>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let tenant = caller.principal.tenant();
    let default = find(&context, &caller, &Name::new(DEFAULT_GROUP, tenant))?;
    let others = (context.catalogs.groups)
        .select(|key, it| key.tenant == tenant && it.name != DEFAULT_GROUP);
    let mut all = Vec::from_iter(others.iter().map(|(_, it)| &**it).chain([&default]));
    all.retain(|it| it.name.starts_with(&wanted.name_prefix));
    all.sort_by_key(|it| &it.name);
    let keyed = all.into_iter().map(|it| (&it.name, it));
    paging.page_with(["ScheduleGroups", "NextToken"], keyed, |_, it| show(it))
}

fn in_arn(caller: &Caller, arn: &str) -> Result<Name, Rejected> {
    let name = arn.split_once(":schedule-group/").map(|(_, name)| name);
    let name =
        name.ok_or_else(|| Rejected::because("as on AWS, only a schedule group has tags"))?;
    locate(&caller.principal, name)
}

pub async fn list_tags(context: Context, caller: Caller, Path(arn): Path<String>) -> Reply {
    let tags = find(&context, &caller, &in_arn(&caller, &arn)?)?.tags;
    let tags = Vec::from_iter(
        tags.iter()
            .map(|(key, value)| json!({"Key": key, "Value": value})),
    );
    Ok(Json(json!({"Tags": tags})))
}

pub async fn tag(
    context: Context,
    caller: Caller,
    Path(arn): Path<String>,
    Input(fields): Input<Fields>,
) -> Reply {
    let added = fields.tags();
    retag(context, &caller, &arn, move |tags| {
        tags.extend(added.clone())
    })
    .await
}

pub async fn untag(
    context: Context,
    caller: Caller,
    Path(arn): Path<String>,
    Parameters(pairs): Parameters<Vec<(String, String)>>,
) -> Reply {
    let is_named = move |key: &String| pairs.iter().any(|it| it.0 == "TagKeys" && it.1 == *key);
    retag(context, &caller, &arn, move |tags| {
        tags.retain(|key, _| !is_named(key))
    })
    .await
}

async fn retag(
    context: Context,
    caller: &Caller,
    arn: &str,
    edit: impl Fn(&mut Tags) + Send + Sync + 'static,
) -> Reply {
    let name = in_arn(caller, arn)?;
    let found = find(&context, caller, &name)?;
    let make = move |old: Option<GroupRecord>| {
        let mut group = old.unwrap_or_else(|| found.clone());
        edit(&mut group.tags);
        Ok(group)
    };
    run_detached(async move {
        context
            .triggers
            .schedules
            .change_group((&name.tenant, &name.short), make)
            .await
    })
    .await?;
    Ok(Json(json!({})))
}
