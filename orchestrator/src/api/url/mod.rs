//! Function URLs: an HTTP request becomes an event, and the result an HTTP response.
//!
//! Each has a host name of its own under `localhost`, so that a browser keeps a function's
//! pages apart from the API and from other functions. For clients that cannot resolve such
//! names it has a path too, under which its pages are sandboxed.

mod cors;
mod event;
mod response;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use fcfaas_protocol::MAX_REQUEST_BYTES;

use super::error::ApiError;
use super::extract::{read_body, signed_region};
use super::lambda::new_request;
use super::stream::{Started, start};
use crate::catalog::tags::PAYLOAD_FORMAT;
use crate::catalog::{AuthType, InvokeMode, Target, UrlConfig};
use crate::service::{Entry, Service};
use event::Format;

const DOMAIN: &str = ".lambda-url.localhost";
const PREFIX: &str = "/fcfaas/v1/urls/";

/// The URL that has this id, for a client that reaches the API at `authority`.
pub fn of(id: &str, authority: &str) -> String {
    let port = authority
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok());
    format!("http://{id}{DOMAIN}:{}/", port.unwrap_or(80))
}

/// The function URL that a request is for.
pub struct Address {
    id: String,
    /// What the function is to see.
    path: String,
    shares_origin: bool,
}

impl Address {
    pub fn of(request: &Request) -> Option<Self> {
        let (host, path) = (request.headers().get(header::HOST), request.uri().path());
        let host = host.and_then(|host| host.to_str().ok()?.split(':').next());
        let (id, path, shares_origin) = match host.and_then(|host| host.strip_suffix(DOMAIN)) {
            Some(id) => (id, path, false),
            None => {
                let rest = path.strip_prefix(PREFIX)?;
                let (id, path) = rest
                    .find('/')
                    .map_or((rest, "/"), |slash| rest.split_at(slash));
                (id, path, true)
            }
        };
        Some(Self {
            id: id.to_owned(),
            path: path.to_owned(),
            shares_origin,
        })
    }
}

pub async fn serve(service: Arc<Service>, address: Address, request: Request) -> Response {
    let found = service.url_target(&address.id).and_then(|target| {
        let entry = service.function(&target.name).ok()?;
        let config = entry.record.urls.get(target.qualifier_or_latest())?.clone();
        Some((target, entry, config))
    });
    let Some((target, entry, config)) = found else {
        return forbidden("there is no such function URL").into_response();
    };
    let verdict = config
        .cors
        .as_ref()
        .map(|cors| cors::Verdict::on(&request, cors));
    let mut response = match &verdict {
        Some(verdict) if verdict.is_preflight => StatusCode::OK.into_response(),
        _ => (call(service, target, &entry, &config, &address, request).await).into_response(),
    };
    verdict
        .into_iter()
        .for_each(|verdict| verdict.apply(response.headers_mut()));
    if address.shares_origin {
        let sandbox = HeaderValue::from_static("sandbox allow-scripts allow-forms");
        response
            .headers_mut()
            .append(header::CONTENT_SECURITY_POLICY, sandbox);
    }
    response
}

async fn call(
    service: Arc<Service>,
    target: Target,
    entry: &Entry,
    config: &UrlConfig,
    address: &Address,
    request: Request,
) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let body = read_body(body, MAX_REQUEST_BYTES).await?;
    if config.auth_type == AuthType::AwsIam && signed_region(&parts.headers).is_none() {
        return Err(forbidden("this function URL takes signed requests only"));
    }
    let format = match entry.record.tags.get(PAYLOAD_FORMAT).map(String::as_str) {
        Some("1.0") => Format::V1,
        _ => Format::V2,
    };
    let mut request = new_request(None);
    request.event = event::make(format, address, &parts, &body, &request).into();
    drop(body);
    if request.event.len() > MAX_REQUEST_BYTES {
        return Err(ApiError::too_large(MAX_REQUEST_BYTES));
    }
    let id = request.id.clone();
    let started = match config.invoke_mode {
        InvokeMode::Buffered => Started::Whole(service.invoke(&target, request).await?),
        InvokeMode::ResponseStream => start(service, target, request).await?,
    };
    Ok(response::make(format, &id, started, &entry.log).await)
}

fn forbidden(message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "AccessDeniedException", message)
}
