//! Extractors for the parts of a request, which report bad input with Lambda's errors.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request};
use axum::http::HeaderMap;
use axum::http::header::{AsHeaderName, HOST};
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use fcfaas_engine::nesting::Nesting;
use fcfaas_model::catalog::{DEFAULT_REGION, Reference, Target};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Principal;
use fcfaas_model::spelling::reword;
use fcfaas_model::{Context as _, Result, host_error};
use fcfaas_vmm::background::blocking;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::bodies::Sender;
use super::error::ApiError;
use crate::Daemon;
use crate::signature::{Claim, presign};

/// Lambda's limit, in bytes, on a request that holds a zip.
pub const UPLOAD: usize = 70_167_211;
const SMALL: usize = 1 << 20;

/// A request's body, not yet read.
pub struct Incoming {
    daemon: Arc<Daemon>,
    sender: Sender,
    body: Body,
    /// Set if the body was read in order to check its signature.
    read: Option<Bytes>,
}

/// A body that has been read, among a request's extensions.
#[derive(Clone)]
pub(super) struct AlreadyRead(pub Bytes);

impl Incoming {
    pub fn new(daemon: Arc<Daemon>, parts: &mut Parts, body: Body) -> Self {
        Self {
            sender: Sender::of(&parts.extensions, &parts.uri),
            read: parts.extensions.remove().map(|AlreadyRead(bytes)| bytes),
            daemon,
            body,
        }
    }

    pub async fn read(self, limit: usize) -> Result<Bytes, ApiError> {
        match self.read {
            Some(bytes) if bytes.len() > limit => Err(ApiError::too_large(limit)),
            Some(bytes) => Ok(bytes),
            None => {
                self.daemon
                    .bodies
                    .read(&self.sender, self.body, limit)
                    .await
            }
        }
    }
}

impl FromRequest<Context> for Incoming {
    type Rejection = Infallible;

    async fn from_request(request: Request, context: &Context) -> Result<Self, Infallible> {
        let (mut parts, body) = request.into_parts();
        Ok(Self::new(context.daemon.clone(), &mut parts, body))
    }
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Rejected> {
    let body = if body.is_empty() { b"{}" } else { body };
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| {
        let message = reword(&error.to_string());
        // Omit the position of a wrong value, since a user of an SDK never saw the JSON.
        let place = format!(" at line {} column {}", error.line(), error.column());
        let plain = message.strip_suffix(&place).filter(|_| error.is_data());
        Rejected::because(plain.unwrap_or(&message))
    })
}

pub async fn decode_base64(text: String) -> Result<Vec<u8>> {
    let malformed = |error| Rejected::because(format!("the zip is not in base64: {error}"));
    blocking(move || Ok(BASE64.decode(text).map_err(malformed)?)).await
}

/// A JSON body of at most `LIMIT` bytes.
pub struct Input<T, const LIMIT: usize = SMALL>(pub T);

impl<T: DeserializeOwned + Send + 'static, const LIMIT: usize> FromRequest<Context>
    for Input<T, LIMIT>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, context: &Context) -> Result<Self, ApiError> {
        let Ok(body) = Incoming::from_request(request, context).await;
        let body = body.read(LIMIT).await?;
        Ok(Self(blocking(move || Ok(parse_json(&body)?)).await?))
    }
}

pub struct Parameters<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(parameters) =
            Query::try_from_uri(&parts.uri).map_err(ApiError::invalid_parameter)?;
        Ok(Self(parameters))
    }
}

/// Reads the function from the path's first parameter, and the qualifier from `?Qualifier=`.
impl FromRequestParts<Context> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &Context) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Qualified {
            #[serde(rename = "Qualifier")]
            qualifier: Option<String>,
        }
        let Parameters(Qualified { qualifier }) =
            Parameters::from_request_parts(parts, state).await?;
        let path = RawPathParams::from_request_parts(parts, state).await;
        let path = path.map_err(ApiError::invalid_parameter)?;
        let (_, text) = path.iter().next().unwrap_or_default();
        let daemon = &state.daemon;
        let principal = Principal::from_request_parts(parts, state).await?;
        let locate = || {
            let reference = Reference::parse(text, qualifier.as_deref())?;
            daemon.registry.locate(&principal, reference)
        };
        let exists = |target: &Target| {
            let entry = daemon.registry.function(&target.name);
            entry.is_ok_and(|it| it.record.resolve(target.qualifier.as_deref()).is_ok())
        };
        let target = locate()?;
        if daemon.config.s3.is_none() || exists(&target) {
            return Ok(target);
        }
        daemon.cluster.catch_up().await;
        Ok(locate()?)
    }
}

impl FromRequestParts<Context> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Context) -> Result<Self, ApiError> {
        let principal = parts.extensions.get().cloned();
        Ok(principal.context("a request was not authenticated")?)
    }
}

impl FromRequestParts<Context> for Nesting {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &Context) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().cloned().unwrap_or_default())
    }
}

/// A client's identity, and the region and endpoint that the client used.
pub struct Caller {
    pub principal: Principal,
    /// The region in the client's signature, or the default region.
    pub region: String,
    /// The scheme, with the host and port from the request's `Host` header.
    pub endpoint: String,
    key_id: Option<String>,
    daemon: Arc<Daemon>,
}

impl Caller {
    /// False once the client's key is revoked, or once a daemon that had no keys gets its first.
    pub fn is_still_admitted(&self) -> bool {
        !self.daemon.keys.are_required() || self.secret().is_some()
    }

    /// The URL of `path`, presigned if the client used an access key.
    pub fn link_to(&self, path: &str) -> Result<String> {
        let url = format!("{}{path}", self.endpoint);
        match self.key_id.as_ref().zip(self.secret()) {
            Some((id, secret)) => {
                presign(&url, id, &secret).map_err(|error| host_error!("{error:#}"))
            }
            None => Ok(url),
        }
    }

    fn secret(&self) -> Option<String> {
        self.daemon.keys.secret(self.key_id.as_ref()?)
    }
}

impl FromRequestParts<Context> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Result<Self, ApiError> {
        let host = header_text(&parts.headers, HOST);
        let scheme = scheme(context.config.tls.is_some());
        let (key_id, region) = Claim::of(parts)
            .map(|claim| (claim.key_id, claim.region))
            .unzip();
        Ok(Self {
            key_id,
            daemon: context.daemon.clone(),
            region: region.unwrap_or(DEFAULT_REGION.to_owned()),
            endpoint: format!("{scheme}://{}", host.unwrap_or("localhost")),
            principal: Principal::from_request_parts(parts, context).await?,
        })
    }
}

/// `None` if the header is absent, or is not ASCII.
pub fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn scheme(has_tls: bool) -> &'static str {
    if has_tls { "https" } else { "http" }
}
