//! Function URLs: an HTTP request becomes an event, and the result an HTTP response.

mod address;
mod cors;
mod event;
mod response;

use std::sync::Arc;

pub use address::{Address, of};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use event::Format;
use fcfaas_control::registry::FunctionEntry;
use fcfaas_model::catalog::tags::PAYLOAD_FORMAT;
use fcfaas_model::catalog::{AuthType, InvokeMode, Target, UrlConfig};
use fcfaas_model::principal::Principal;
use fcfaas_protocol::MAX_REQUEST_BYTES;

use super::authentication::authenticate;
use super::bodies::{Sender, keeping};
use super::error::ApiError;
use super::extract::Incoming;
use super::lambda::new_request;
use super::stream::{Started, start};
use crate::Daemon;
use crate::signature::Claim;

pub async fn serve(daemon: Arc<Daemon>, address: Address, mut request: Request) -> Response {
    let found = daemon.registry.url_target(&address.id).and_then(|target| {
        let entry = daemon.registry.function(&target.name).ok()?;
        let config = entry.record.urls.get(target.qualifier_or_latest())?.clone();
        Some((target, entry, config))
    });
    let Some((target, entry, config)) = found else {
        return ApiError::access_denied("there is no such function URL").into_response();
    };
    if let Some(own_origin) = address.own_origin(&request) {
        return Redirect::temporary(&own_origin).into_response();
    }
    let sender = Sender {
        tenant: target.name.tenant.clone(),
        address: address.id.clone(),
    };
    request.extensions_mut().insert(sender.clone());
    let cors = config.cors.as_ref();
    let verdict = cors.map(|cors| cors::Verdict::on(&request, cors));
    let mut response = match &verdict {
        Some(verdict) if verdict.is_preflight => StatusCode::OK.into_response(),
        _ => {
            let respond = async {
                match call(daemon.clone(), target, &entry, &config, &address, request).await {
                    Err(error) if !error.is_fit_for_anyone() => response::bad_gateway(),
                    outcome => outcome.into_response(),
                }
            };
            daemon.bodies.meter_response(sender, respond).await
        }
    };
    verdict
        .into_iter()
        .for_each(|verdict| verdict.apply(response.headers_mut()));
    address.confine(response.headers_mut());
    response
}

async fn call(
    daemon: Arc<Daemon>,
    target: Target,
    entry: &FunctionEntry,
    config: &UrlConfig,
    address: &Address,
    request: Request,
) -> Result<Response, ApiError> {
    let needs_key = config.auth_type == AuthType::AwsIam;
    let request = if needs_key {
        authenticate(&daemon, request).await?
    } else {
        request
    };
    let (mut parts, body) = request.into_parts();
    let body = Incoming::new(daemon.clone(), &mut parts, body)
        .read(MAX_REQUEST_BYTES)
        .await?;
    let principal = parts.extensions.get::<Principal>();
    let is_its_tenant = principal.is_some_and(|it| it.sees(&target.name.tenant));
    let access_key = Claim::of(&parts)
        .filter(|_| is_its_tenant)
        .map(|claim| claim.key_id);
    if needs_key && access_key.is_none() {
        return Err(ApiError::access_denied(
            "this function URL takes only requests that its tenant has signed",
        ));
    }
    let format = match entry.record.tags.get(PAYLOAD_FORMAT).map(String::as_str) {
        Some("1.0") => Format::V1,
        _ => Format::V2,
    };
    let mut request = new_request(None);
    let event = event::make(format, address, &parts, &body, &request, access_key);
    // The body goes on counting against its sender's share until the event has left the daemon.
    request.event = keeping(event, body);
    if request.event.len() > MAX_REQUEST_BYTES {
        return Err(ApiError::too_large(MAX_REQUEST_BYTES));
    }
    let id = request.id.clone();
    let started = match config.invoke_mode {
        InvokeMode::Buffered => Started::Whole(daemon.invoker.invoke(&target, request).await?),
        InvokeMode::ResponseStream => start(daemon, target, request).await?,
    };
    Ok(response::make(format, &id, started, &entry.log).await)
}
