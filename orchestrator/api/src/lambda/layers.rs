use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use fcfaas_model::catalog::{LayerRecord, LayerVersion, Name, parse_layer};
use fcfaas_model::error::Rejected;
use fcfaas_package::check_layer;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::Paging;
use super::upload::{Recipient, Source, Upload, check_architectures};
use super::{Reply, lambda_time, without_nulls};
use crate::error::ApiError;
use crate::extract::{Caller, Input, Parameters, UPLOAD};
use crate::{Context, run_detached};

impl Caller {
    /// Resolves a layer's name or ARN within the caller's tenant.
    pub fn layer(&self, text: &str) -> Result<Name, Rejected> {
        Ok(Name::new(parse_layer(text)?.0, self.principal.tenant()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Fields {
    content: Upload,
    description: String,
    license_info: Option<String>,
    compatible_runtimes: Vec<String>,
    compatible_architectures: Vec<String>,
}

pub(super) async fn publish(
    Context { daemon, .. }: Context,
    caller: Caller,
    Path(name): Path<String>,
    Input(fields): Input<Fields, UPLOAD>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (name, region) = (caller.layer(&name)?, caller.region.clone());
    check_architectures(&fields.compatible_architectures)?;
    let texts = [&fields.description]
        .into_iter()
        .chain(&fields.license_info);
    let texts = texts
        .chain(&fields.compatible_runtimes)
        .chain(&fields.compatible_architectures);
    if texts.map(|text| text.len() + 8).sum::<usize>() > 4096 {
        return Err(ApiError::invalid_parameter(
            "the description, the licence or a list is too long",
        ));
    }
    let source = fields.content.source()?;
    if matches!(source, Source::Image(_)) {
        return Err(ApiError::invalid_parameter(
            "a layer is a zip, not an image",
        ));
    }
    let layer = run_detached(async move {
        let recipient = Recipient {
            tenant: &name.tenant,
            region: &region,
            role: None,
        };
        let (code, _lease) = source.store(&daemon, recipient, check_layer).await?;
        let version = LayerVersion {
            created: Timestamp::now(),
            description: fields.description,
            license: fields.license_info,
            runtimes: fields.compatible_runtimes,
            architectures: fields.compatible_architectures,
            code,
        };
        daemon.layers.publish(&name, &region, version).await
    })
    .await?;
    let shown = show_whole(&layer, layer.last_number, &caller)?;
    Ok((StatusCode::CREATED, shown))
}

pub(super) async fn get(
    context: Context,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Reply {
    let name = caller.layer(&name)?;
    let layer = context.layers.with_version(&name, number).await?;
    show_whole(&layer, number, &caller)
}

pub(super) async fn delete(
    context: Context,
    caller: Caller,
    Path((name, number)): Path<(String, u32)>,
) -> Reply<StatusCode> {
    let name = caller.layer(&name)?;
    run_detached(async move { context.layers.delete(&name, number).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Filter {
    /// If set, the call is GetLayerVersionByArn rather than ListLayers.
    arn: Option<String>,
    compatible_runtime: Option<String>,
    compatible_architecture: Option<String>,
}

impl Filter {
    /// The layer's matching versions, newest first.
    fn versions<'a>(
        &self,
        layer: &'a LayerRecord,
    ) -> impl Iterator<Item = (&'a u32, &'a LayerVersion)> {
        let lists = |listed: &[String], wanted: &Option<String>| {
            wanted.as_ref().is_none_or(|it| listed.contains(it))
        };
        layer.versions.iter().rev().filter(move |(_, version)| {
            lists(&version.runtimes, &self.compatible_runtime)
                && lists(&version.architectures, &self.compatible_architecture)
        })
    }
}

pub(super) async fn list_or_find(
    context: Context,
    caller: Caller,
    Parameters(filter): Parameters<Filter>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    if let Some(arn) = &filter.arn {
        let (name, number) = parse_layer(arn)?;
        return get(
            context,
            caller,
            Path((name.to_owned(), number.unwrap_or(0))),
        )
        .await;
    }
    let layers = context.layers.list(caller.principal.tenant()).await?;
    let matching = (layers.iter())
        .filter_map(|layer| Some((&layer.name.short, (layer, filter.versions(layer).next()?))));
    paging.page("Layers", matching, |name, (layer, (&number, version))| {
        json!({"LayerName": name, "LayerArn": layer.arn(), "LatestMatchingVersion": show(layer, number, version)})
    })
}

pub(super) async fn list_versions(
    context: Context,
    caller: Caller,
    Path(name): Path<String>,
    Parameters(filter): Parameters<Filter>,
    Parameters(paging): Parameters<Paging>,
) -> Reply {
    let layer = context.layers.get(&caller.layer(&name)?).await?;
    let versions = layer
        .iter()
        .flat_map(|layer| filter.versions(layer).map(move |it| (layer, it)));
    let keyed = versions.map(|it @ (_, (number, _))| (format!("{:010}", u32::MAX - number), it));
    paging.page("LayerVersions", keyed, |_, (layer, (&number, version))| {
        show(layer, number, version)
    })
}

fn show(layer: &LayerRecord, number: u32, version: &LayerVersion) -> Value {
    let unless_empty = |list: &[String]| (!list.is_empty()).then(|| list.to_vec());
    without_nulls(json!({
        "LayerVersionArn": layer.version_arn(number),
        "Version": number,
        "Description": version.description,
        "CreatedDate": lambda_time(version.created),
        "LicenseInfo": version.license,
        "CompatibleRuntimes": unless_empty(&version.runtimes),
        "CompatibleArchitectures": unless_empty(&version.architectures),
    }))
}

fn show_whole(layer: &LayerRecord, number: u32, caller: &Caller) -> Reply {
    let version = layer.version(number)?;
    let mut shown = show(layer, number, version);
    shown["LayerArn"] = layer.arn().into();
    shown["Content"] = json!({
        "Location": caller.link_to(&format!("/fcfaas/v1/layers/{}/{number}/code", layer.name.short))?,
        "CodeSha256": version.code.sha256,
        "CodeSize": version.code.bytes,
    });
    Ok(Json(shown))
}
