//! Creating, reading, updating and deleting functions and their versions.

use axum::Json;
use axum::http::StatusCode;
use fcfaas_control::deployer::Rollout;
use fcfaas_model::catalog::tags::{self, Tags};
use fcfaas_model::catalog::{
    self, FunctionRecord, Name, Reference, Settings, Target, Version, VersionId,
};
use fcfaas_model::error::{Conflict, Outdated, Rejected};
use fcfaas_model::principal::Principal;
use fcfaas_model::{ensure, require};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::configuration::{Fields, show};
use super::paging::Paging;
use super::upload::{PackageType, Recipient, Upload, check_architectures, check_code};
use super::{Reply, without_nulls};
use crate::extract::{Caller, Input, Parameters, UPLOAD};
use crate::{Context, run_detached};

const LAMBDAS_TIMEOUT_SECONDS: u32 = 3;

pub(super) async fn create(
    Context { daemon, .. }: Context,
    caller: Caller,
    Input(mut fields): Input<Fields, UPLOAD>,
) -> Reply<(StatusCode, Json<Value>)> {
    let mut reference = Reference::parse(&fields.function_name, None)?;
    reference.tenant.get_or_insert(caller.principal.tenant());
    let name = unqualified(daemon.registry.locate(&caller.principal, reference)?)?;
    fields.refuse_what_is_lacking()?;
    let source = std::mem::take(&mut fields.code).source()?;
    let (entry, id) = run_detached(async move {
        let create = async {
            let recipient = Recipient {
                tenant: &name.tenant,
                region: &caller.region,
                role: fields.role.as_deref(),
            };
            let (code, _lease) = source.store(&daemon, recipient, check_code).await?;
            require!(
                (fields.package_type).is_none_or(|it| (it == PackageType::Image) == code.is_image),
                "the PackageType must be Image for an ImageUri, and Zip for a zip"
            );
            let settings = Settings {
                timeout_seconds: LAMBDAS_TIMEOUT_SECONDS,
                region: caller.region,
                ..Settings::default()
            };
            let mut version = Version::new(code, settings);
            let (tags, publish) = (std::mem::take(&mut fields.tags), fields.publish);
            let _leases = fields.apply(&mut version, &name, &tags, &daemon).await?;
            tags::apply(&Tags::new(), &tags, &mut version.settings)?;
            daemon.deployer.create(&name, version, tags, publish).await
        };
        create.await.inspect_err(|_| daemon.records.tidy())
    })
    .await?;
    Ok((StatusCode::CREATED, Json(show(&entry.record, id, None))))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct NewCode {
    zip_file: Option<String>,
    s3_bucket: Option<String>,
    s3_key: Option<String>,
    s3_object_version: Option<String>,
    s3_object_storage_mode: Option<String>,
    image_uri: Option<String>,
    #[serde(rename = "SourceKMSKeyArn")]
    source_kms_key_arn: Option<String>,
    publish_to: Option<IgnoredAny>,
    architectures: Vec<String>,
    publish: bool,
    dry_run: bool,
    revision_id: Option<String>,
}

pub(super) async fn update_code(
    Context { daemon, .. }: Context,
    target: Target,
    Input(new): Input<NewCode, UPLOAD>,
) -> Reply {
    let name = unqualified(target)?;
    check_architectures(&new.architectures)?;
    let upload = Upload {
        zip_file: new.zip_file,
        s3_bucket: new.s3_bucket,
        s3_key: new.s3_key,
        s3_object_version: new.s3_object_version,
        s3_object_storage_mode: new.s3_object_storage_mode,
        image_uri: new.image_uri,
        source_kms_key_arn: new.source_kms_key_arn,
    };
    let source = upload.source()?;
    let rollout = run_detached(async move {
        let update = async {
            require!(
                new.publish_to.is_none(),
                "fcfaas does not support PublishTo"
            );
            let settings = daemon
                .registry
                .function(&name)?
                .record
                .newest()
                .settings
                .clone();
            let recipient = Recipient {
                tenant: &name.tenant,
                region: &settings.region,
                role: settings.role.as_deref(),
            };
            let (code, _lease) = source.store(&daemon, recipient, check_code).await?;
            let entry = daemon.deployer.settled(&name).await?;
            Outdated::check(new.revision_id.as_deref(), &entry.record.latest.revision)?;
            require!(
                code.is_image == entry.record.latest.code.is_image,
                "the PackageType cannot change; use `fcfaas deploy`"
            );
            let version = Version {
                code,
                ..entry.record.latest.revised()
            };
            if new.dry_run {
                daemon.deployer.open_package(&name, version).await?;
                return Ok((entry, VersionId::Latest));
            }
            let update = daemon.deployer.update(&entry.record, version, new.publish);
            update.await
        };
        let updated = update.await;
        daemon.records.tidy();
        updated
    });
    Ok(show_rollout(rollout.await?))
}

pub(super) async fn update_configuration(
    Context { daemon, .. }: Context,
    target: Target,
    Input(fields): Input<Fields>,
) -> Reply {
    let name = unqualified(target)?;
    fields.refuse_what_is_lacking()?;
    let rollout = run_detached(async move {
        let entry = daemon.deployer.settled(&name).await?;
        Outdated::check(fields.revision_id.as_deref(), &entry.record.latest.revision)?;
        let mut version = entry.record.latest.revised();
        let _leases = fields
            .apply(&mut version, &name, &entry.record.tags, &daemon)
            .await?;
        daemon.deployer.update(&entry.record, version, false).await
    });
    Ok(show_rollout(rollout.await?))
}

fn show_rollout((entry, id): Rollout) -> Json<Value> {
    let number = (id != VersionId::Latest).then(|| id.to_string());
    Json(show(&entry.record, id, number.as_deref()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Publication {
    code_sha256: Option<String>,
    description: Option<String>,
    revision_id: Option<String>,
}

pub(super) async fn publish(
    context: Context,
    target: Target,
    Input(wanted): Input<Publication>,
) -> Reply<(StatusCode, Json<Value>)> {
    let name = unqualified(target.clone())?;
    context.deployer.settled(&name).await?;
    let rollout = context.edit(&target, move |record, _| {
        let latest = record.newest();
        Outdated::check(wanted.revision_id.as_deref(), &latest.revision)?;
        let (state, sha256) = (latest.state.name(), &latest.code.sha256);
        ensure!(
            latest.state == catalog::State::Active,
            Conflict(format!(
                "the function cannot be published in the state {state}"
            ))
        );
        require!(
            wanted.code_sha256.is_none_or(|it| it == *sha256),
            "CodeSha256 is not that of $LATEST, {sha256}"
        );
        Ok(record.publish(wanted.description))
    });
    Ok((StatusCode::CREATED, show_rollout(rollout.await?)))
}

pub(super) async fn get_configuration(context: Context, target: Target) -> Reply {
    let (entry, qualifier) = (context.find(&target)?, target.qualifier.as_deref());
    let id = entry.record.resolve(qualifier)?;
    Ok(Json(show(&entry.record, id, qualifier)))
}

pub(super) async fn get(context: Context, caller: Caller, target: Target) -> Reply {
    let (entry, qualifier) = (context.find(&target)?, target.qualifier.as_deref());
    let (record, id) = (&entry.record, entry.record.resolve(qualifier)?);
    let version = match id {
        VersionId::Latest => record.newest(),
        id => record.version(id)?,
    };
    let code = match &version.code.pulled {
        Some(image) => {
            json!({"RepositoryType": "ECR", "ImageUri": image.uri, "ResolvedImageUri": image.resolved_uri})
        }
        None => {
            let path = format!("/fcfaas/v1/functions/{}:{id}/code", record.name);
            // Percent-encode now, so that no client encodes the signed path differently.
            let encoded = path.replace(':', "%3A").replace('$', "%24");
            let location = caller.link_to(&encoded.replace('+', "%2B"))?;
            json!({"RepositoryType": "S3", "Location": location})
        }
    };
    Ok(Json(without_nulls(json!({
        "Configuration": show(record, id, qualifier),
        "Code": code,
        "Tags": (!record.tags.is_empty()).then_some(&record.tags),
        "Concurrency": (record.reserved_concurrency).map(|it| json!({"ReservedConcurrentExecutions": it})),
    }))))
}

/// No function has a code signing configuration, but Terraform asks after each change.
pub(super) async fn get_code_signing(context: Context, target: Target) -> Reply {
    let name = &context.find(&target)?.record.name;
    Ok(Json(json!({"FunctionName": name.short})))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Scope {
    /// `ALL`, or absent.
    function_version: Option<String>,
}

pub(super) async fn list(
    context: Context,
    principal: Principal,
    Parameters(paging): Parameters<Paging>,
    Parameters(scope): Parameters<Scope>,
) -> Reply {
    let entries = context.registry.functions(&principal);
    let is_of_all = scope.function_version.is_some();
    let most = if is_of_all { usize::MAX } else { 1 };
    let versions = entries
        .iter()
        .flat_map(|entry| keyed_versions(&entry.record).take(most));
    paging.page("Functions", versions, |_, (record, id)| {
        show(record, id, is_of_all.then(|| id.to_string()).as_deref())
    })
}

pub(super) async fn list_versions(
    context: Context,
    target: Target,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let entry = context.find(&target)?;
    let versions = keyed_versions(&entry.record);
    paging.page("Versions", versions, |_, (record, id)| {
        show(record, id, Some(&id.to_string()))
    })
}

/// The keys sort by name, tenant and version, as `!` sorts before every character of a name.
fn keyed_versions(
    record: &FunctionRecord,
) -> impl Iterator<Item = (String, (&FunctionRecord, VersionId))> {
    record.all_versions().map(move |(id, _)| {
        let number = match id {
            VersionId::Latest => 0,
            VersionId::Published(number) => number,
        };
        let key = format!("{}!{}!{number:010}", record.name.short, record.name.tenant);
        (key, (record, id))
    })
}

pub(super) async fn delete(context: Context, target: Target) -> Reply<StatusCode> {
    if target.qualifier.is_some() {
        context
            .edit(&target, FunctionRecord::delete_version)
            .await?;
    } else {
        run_detached(async move { context.deployer.delete(&target.name).await }).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the function's name, refusing any qualifier other than `$LATEST`.
pub fn unqualified(target: Target) -> Result<Name, Rejected> {
    match target.qualifier_or_latest() {
        catalog::LATEST => Ok(target.name),
        other => Err(Rejected::because(format!(
            "this applies to the function, not to its version or alias {other}"
        ))),
    }
}
