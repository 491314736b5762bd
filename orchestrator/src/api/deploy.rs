//! Our own deploy, which answers once the function can be invoked.

use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use fcfaas_package::{MAX_IMAGE_BYTES, check_layer};

use super::error::ApiError;
use super::extract::{decode_base64, parse_json, read_body};
use super::inspect::describe;
use super::lambda::{check_code, unqualified};
use super::wire::{DeployRequest, DeployResponse, FunctionInfo, LayerSource, RAW_DEPLOY};
use super::{Context, despite_hang_up};
use crate::access::Principal;
use crate::background::blocking;
use crate::catalog::{FunctionRecord, Layer, Name, Reference, Version, tags};
use crate::deployment::warnings;
use crate::refusal::Rejected;
use crate::service::{Deployed, MAX_LAYERS, Service};

/// The largest package, stored rather than compressed, in base64.
const MAX_JSON_BYTES: usize = 360_000_000;

pub(super) async fn deploy(
    State(context): State<Context>,
    principal: Principal,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<DeployResponse>, ApiError> {
    let is_raw = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it == RAW_DEPLOY);
    let image_bytes = usize::try_from(MAX_IMAGE_BYTES).unwrap_or(usize::MAX);
    let body = read_body(
        &context.service,
        body,
        if is_raw { image_bytes } else { MAX_JSON_BYTES },
    )
    .await?;
    let Deployed {
        entry,
        loaded,
        timings,
    } = despite_hang_up(async move {
        let (mut request, code) = split(body, is_raw).await?;
        request.settings.validate().map_err(Rejected)?;
        let (tenant, reference) = (
            request.settings.tenant.take(),
            Reference::parse(&name, None)?,
        );
        let tenant = tenant.as_deref().or(reference.tenant);
        let name = unqualified(context.service.locate(
            &principal,
            Reference {
                tenant,
                ..reference
            },
        )?)?;
        roll_out(context.service, name, request, code).await
    })
    .await?;
    Ok(Json(DeployResponse {
        function: FunctionInfo {
            isolation: entry
                .record
                .latest
                .settings
                .isolation
                .granted(Some(&loaded)),
            ..describe(&entry)
        },
        boot_ms: timings.boot.as_secs_f64() * 1000.0,
        init_ms: timings.init.as_secs_f64() * 1000.0,
        warmups: loaded.warmups,
        warnings: warnings(&loaded),
    }))
}

/// A raw deploy is a line of JSON, followed by the package as it is.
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
    service: Arc<Service>,
    name: Name,
    request: DeployRequest,
    code: Bytes,
) -> Result<Deployed> {
    anyhow::ensure!(
        request.layers.len() <= MAX_LAYERS,
        Service::too_many_layers()
    );
    let deployed = async {
        let (code, lease) = service.store_code(code, check_code).await?;
        let (mut version, mut leases) = (Version::new(code, request.settings), vec![lease]);
        for source in request.layers {
            let (layer, lease) = match source {
                LayerSource::Arn(arn) => service.attach_layer(&name.tenant, &arn).await?,
                LayerSource::Zip(zip) => {
                    let (code, lease) = service
                        .store_code(decode_base64(zip).await?, check_layer)
                        .await?;
                    (Layer { arn: None, code }, lease)
                }
            };
            version.layers.push(layer);
            leases.push(lease);
        }
        if let Ok(entry) = service.function(&name) {
            let latest = &entry.record.latest;
            version.shown.clone_from(&latest.shown);
            version.settings.role = version.settings.role.or(latest.settings.role.clone());
        }
        let deploy = service.deploy(&name, version, |old, version| {
            let mut record =
                old.unwrap_or_else(|_| FunctionRecord::new(name.clone(), version.clone()));
            // This deploy has given every setting.
            record.tags.retain(|key, _| !tags::is_setting(key));
            Ok(record)
        });
        deploy.await
    };
    deployed.await.inspect_err(|_| service.tidy())
}
