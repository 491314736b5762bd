//! fcfaas's own deploy route, which answers once the function can be invoked.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderMap, header};
use fcfaas_control::deployer::Deployed;
use fcfaas_control::layers::MAX_LAYERS;
use fcfaas_engine::deployment::warnings;
use fcfaas_model::catalog::{
    FunctionRecord, Layer, Logging, Name, Reference, Settings, Version, check_name_of, tags,
};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::text::brief;
use fcfaas_model::{Context as _, Result};
use fcfaas_package::{Earlier, ImageConfig, MAX_IMAGE_BYTES, check_layer};
use fcfaas_vmm::background::blocking;
use serde_json::{Map, Value, json};

use super::extract::{Incoming, decode_base64, parse_json};
use super::inspect::describe;
use super::lambda::{check_code, unqualified};
use super::wire::{DeployRequest, DeployResponse, LayerSource, RAW_DEPLOY};
use super::{Context, Reply, run_detached};
use crate::Daemon;

/// Enough for the largest package as an uncompressed zip in base64.
const MAX_JSON_BYTES: usize = 360_000_000;

pub(super) async fn deploy(
    context: Context,
    principal: Principal,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Incoming,
) -> Reply<Json<DeployResponse>> {
    let is_raw = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it == RAW_DEPLOY);
    let image_bytes = usize::try_from(MAX_IMAGE_BYTES).unwrap_or(usize::MAX);
    let limit = if is_raw { image_bytes } else { MAX_JSON_BYTES };
    let body = body.read(limit).await?;
    let deployed = run_detached(async move {
        let (mut request, code) = split(body, is_raw).await?;
        let given = Settings::default().changed_by(request.settings.clone());
        let given = given.context("the settings are wrong")?;
        request.settings.remove("tenant");
        if let Some(tenant) = &given.tenant {
            check_name_of("tenant", tenant)?;
        }
        let mut reference = Reference::parse(&name, None)?;
        reference.tenant = given.tenant.as_deref().or(reference.tenant);
        let name = unqualified(context.registry.locate(&principal, reference)?)?;
        roll_out(context.daemon, name, request, code).await
    })
    .await?;
    Ok(Json(DeployResponse {
        function: describe(&deployed.entry),
        boot_ms: deployed.timings.boot.as_secs_f64() * 1000.0,
        init_ms: deployed.timings.init.as_secs_f64() * 1000.0,
        warmups: deployed.loaded.warmups,
        warnings: warnings(&deployed.loaded),
    }))
}

/// Separates the JSON from the package. A raw deploy is one line of JSON, then the package's bytes.
async fn split(mut body: Bytes, is_raw: bool) -> Result<(DeployRequest, Bytes)> {
    let (mut request, rest): (DeployRequest, _) = blocking(move || {
        let line_end = body.iter().position(|&byte| is_raw && byte == b'\n');
        let json = body.split_to(line_end.map_or(body.len(), |end| end + 1));
        Ok((parse_json(&json)?, body))
    })
    .await?;
    let code = match request.zip.take() {
        Some(zip) => decode_base64(zip).await?.into(),
        None => rest,
    };
    Ok((request, code))
}

async fn roll_out(
    daemon: Arc<Daemon>,
    name: Name,
    request: DeployRequest,
    code: Bytes,
) -> Result<Deployed> {
    fcfaas_model::ensure!(
        request.layers.as_ref().map_or(0, Vec::len) <= MAX_LAYERS,
        fcfaas_control::layers::too_many()
    );
    let _turn = daemon.deployer.take_turn(&name).await;
    let entry = daemon.registry.function(&name).ok();
    let latest = entry.as_ref().map(|it| &it.record.latest);
    let kept = latest.filter(|_| !request.reset);
    let base = kept.map(|it| it.settings.clone()).unwrap_or_default();
    let mut settings = base.changed_by(request.settings)?;
    settings.validate()?;
    let mut shown = latest.map(|it| it.shown.clone()).unwrap_or_default();
    if request.reset {
        let settings = [
            "DeadLetterConfig",
            "LoggingConfig",
            "SnapStart",
            "TenancyConfig",
            "VpcConfig",
        ];
        shown.retain(|field, _| !settings.contains(&field.as_str()));
    }
    change_shown(&mut shown, request.snap_start, request.logging)?;
    let deployed = async {
        let (code, lease) = daemon.records.store_code(code, check_code).await?;
        // A change between a zip and an image keeps none of the old layers, handler or command.
        let kept = kept.filter(|it| it.code.is_image == code.is_image);
        if kept.is_none() && settings.image_config == base.image_config {
            settings.image_config = ImageConfig::default();
        }
        if code.is_image && settings.handler.is_none() {
            settings.handler = kept.and_then(|it| it.settings.handler.clone());
        }
        let earlier = kept.and_then(|it| {
            let (runtime, handler) = it.settings.runtime.zip(it.settings.handler.clone())?;
            Some(Earlier { runtime, handler })
        });
        let (mut version, mut leases) = (Version::new(code, settings), vec![lease]);
        version.shown = shown;
        if let (None, Some(kept)) = (&request.layers, kept) {
            version.layers.clone_from(&kept.layers);
        }
        for source in request.layers.into_iter().flatten() {
            let (layer, lease) = match source {
                LayerSource::Arn(arn) => daemon.layers.attach(&name.tenant, &arn).await?,
                LayerSource::Zip(zip) => {
                    let zip = decode_base64(zip).await?;
                    let (code, lease) = daemon.records.store_code(zip, check_layer).await?;
                    (Layer { arn: None, code }, lease)
                }
            };
            version.layers.push(layer);
            leases.push(lease);
        }
        let deploy = daemon
            .deployer
            .deploy(&name, version, earlier, |old, version| {
                let mut record =
                    old.unwrap_or_else(|_| FunctionRecord::new(name.clone(), version.clone()));
                (record.tags)
                    .retain(|key, value| !tags::contradicts(key, value, &version.settings));
                Ok(record)
            });
        deploy.await
    };
    deployed.await.inspect_err(|_| daemon.records.tidy())
}

/// Applies changes of SnapStart and logging to a version's `shown` fields.
fn change_shown(
    shown: &mut Map<String, Value>,
    snap_start: Option<bool>,
    logging: Map<String, Value>,
) -> Result<(), Rejected> {
    if let Some(is_on) = snap_start {
        let apply_on = if is_on { "PublishedVersions" } else { "None" };
        shown.insert("SnapStart".to_owned(), json!({"ApplyOn": apply_on}));
    }
    if logging.is_empty() {
        return Ok(());
    }
    // The text format has no log levels, so choosing it drops any levels that were set.
    let is_text = logging.get("LogFormat").is_some_and(|it| it == "Text");
    let old = shown.get("LoggingConfig").and_then(Value::as_object);
    let mut config = old.cloned().unwrap_or_default();
    config.retain(|field, _| !(is_text && field.ends_with("Level")));
    for (field, value) in logging {
        if !["LogFormat", "ApplicationLogLevel", "SystemLogLevel"].contains(&field.as_str()) {
            return Err(Rejected::because(format!(
                "logging has no field {:?}",
                brief(&field)
            )));
        }
        config.insert(field, value);
    }
    let config = Value::from(config);
    Logging::check(&config)?;
    shown.insert("LoggingConfig".to_owned(), config);
    Ok(())
}
